// An attempt's output as it is written, with a search of all of it.
import { currentRoute, hrefWith } from '../lib/address.js';
import { download, messageOf, request, withQuery } from '../lib/api.js';
import { findAll, h, render } from '../lib/dom.js';
import { count, memory, plural } from '../lib/format.js';
import { pause } from '../lib/live.js';
import { LogText } from '../lib/log-text.js';
import { notify } from './dialogs.js';

/** A browser is slow to lay out more. */
const SHOWN_CHARACTERS = 300_000;
const SHOWN_MATCHES = 1000;
const MATCH_CHARACTERS = 500;

class LogView extends HTMLElement {
  #reading = new AbortController();
  #text = new LogText();
  /** How the reading goes. */
  #status = '';
  #isFollowing = false;
  #isPaused = false;
  #search = currentRoute().query.find ?? '';
  /** How many finished lines the page has, or null if it must be drawn afresh. @type {number | null} */
  #drawn = null;
  #isCut = false;
  #timer = 0;
  #content = document.createElement('div');
  #finished = new Text();
  #unfinished = new Text();

  #follow = () => {
    this.#reading.abort();
    this.#reading = new AbortController();
    if (!document.hidden) this.#readToEnd(this.#reading.signal);
  };

  connectedCallback() {
    document.addEventListener('visibilitychange', this.#follow);
    this.append(this.#content);
    this.#drawControls();
    this.#follow();
  }

  disconnectedCallback() {
    document.removeEventListener('visibilitychange', this.#follow);
    this.#reading.abort();
  }

  /** @param {AbortSignal} signal */
  async #readToEnd(signal) {
    while (!signal.aborted) {
      try {
        await this.#read(signal);
        [this.#isFollowing, this.#status] = [false, this.#text.isEmpty ? 'It wrote nothing.' : ''];
        this.#draw();
        // A scheduler that stops ends the log too, while the attempt goes on.
        await pause(2000);
        if (!('live' in this.dataset)) return;
      } catch (error) {
        if (signal.aborted) return;
        this.#status = `The log broke off, and is being asked for again: ${messageOf(error)}`;
        this.#draw();
        await pause(2000);
      }
    }
  }

  /** What was read before stays until there is something to replace it. @param {AbortSignal} signal */
  async #read(signal) {
    const { body } = await request(this.#url({ follow: true }), { signal });
    const [reader, text] = [body?.pipeThrough(new TextDecoderStream()).getReader(), new LogText()];
    [this.#isFollowing, this.#status] = [true, 'Following…'];
    this.#drawControls();
    for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
      text.add(chunk.value);
      if (text !== this.#text) [this.#text, this.#drawn] = [text, null];
      this.#timer ||= setTimeout(() => this.#draw(), this.#search ? 500 : 100);
    }
  }

  #draw() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    if (!this.#isPaused) this.#drawLines();
    this.#drawControls();
  }

  #drawLines() {
    const [[box], text] = [findAll('pre', this), this.#text];
    const isAtEnd = this.#drawn === null || box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    if (this.#finished.parentNode !== box) box.append(this.#finished, this.#unfinished);
    if (this.#search) {
      const shown = text.matching(this.#search).slice(0, SHOWN_MATCHES);
      this.#finished.data = shown.map(([number, line]) => `${number}: ${this.#aroundMatch(line)}\n`).join('');
      [this.#unfinished.data, this.#drawn] = ['', null];
      return;
    }
    if (this.#drawn === null) [this.#finished.data, this.#isCut] = ['', false];
    // Appending leaves a selection as it is.
    this.#finished.appendData(text.since(this.#drawn ?? 0, SHOWN_CHARACTERS));
    this.#unfinished.data = text.lastLine;
    this.#drawn = text.dropped + text.lines.length;
    if (this.#finished.length > SHOWN_CHARACTERS) {
      this.#finished.deleteData(0, this.#finished.length - SHOWN_CHARACTERS);
      this.#isCut = true;
    }
    if (isAtEnd && getSelection()?.isCollapsed) box.scrollTop = box.scrollHeight;
  }

  /** @param {string} line */
  #aroundMatch(line) {
    if (line.length <= MATCH_CHARACTERS) return line;
    const start = Math.max(line.toLowerCase().indexOf(this.#search.toLowerCase()) - MATCH_CHARACTERS / 5, 0);
    return `…${line.slice(start, start + MATCH_CHARACTERS)}…`;
  }

  #drawControls() {
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
      this.#search = target.value;
      history.replaceState(null, '', hrefWith({ find: target.value, cursor: currentRoute().query.cursor }));
      this.#drawLines();
      this.#drawControls();
    };
    const togglePause = () => {
      this.#isPaused = !this.#isPaused;
      this.#draw();
    };
    const save = () => this.#download().catch((error) => notify(messageOf(error), 'bad'));
    const label = 'Search the whole log';
    render(this.#content, [
      h(
        'div.toolbar',
        {},
        h('input', {
          type: 'search',
          name: 'find',
          placeholder: label,
          'aria-label': label,
          value: this.#search,
          oninput,
        }),
        (this.#isFollowing || this.#isPaused) &&
          h('button', { onclick: togglePause }, this.#isPaused ? 'Resume' : 'Pause'),
        h('button', { onclick: save }, 'Download'),
      ),
      h('pre', { role: 'log', tabindex: 0, 'aria-label': 'Log' }),
      h('p.faint', { role: 'status' }, this.#notes().filter(Boolean).join(' ')),
    ]);
  }

  #notes() {
    const [text, matches] = [this.#text, this.#search && this.#text.matching(this.#search).length];
    const omitted =
      text.omitted < 1 << 20 ? plural(text.omitted, 'byte') : memory(Math.round(text.omitted / (1 << 20)));
    return [
      this.#isPaused ? 'Paused.' : this.#status,
      this.#isFollowing &&
        text.isEmpty &&
        "Nothing has come yet. An application's instance sends its log when the attempt ends.",
      typeof matches === 'number' && `Found in ${plural(matches, 'line')}.`,
      Number(matches) > SHOWN_MATCHES && `The first ${count(SHOWN_MATCHES)} are shown.`,
      !this.#search && this.#isCut && 'Only the end is shown. Search and Download cover all that was kept.',
      text.omitted > 0 &&
        `${omitted} of this log are gone, since an agent keeps 16 MiB and the history 64 KiB.`,
    ];
  }

  /** @param {Query} [options] */
  #url(options) {
    const { run = '', shard, attempt } = this.dataset;
    return `v1/${withQuery(['runs', run, 'logs'], { shard, attempt, ...options })}`;
  }

  async #download() {
    const { run, shard, attempt } = this.dataset;
    await download(this.#url(), `${run}-${shard}-${attempt}.log`);
  }
}

customElements.define('log-view', LogView);

/** @param {string} run @param {number} shard @param {Attempt} attempt */
export function logView(run, shard, { number, endedAt }) {
  const data = { 'data-run': run, 'data-shard': shard, 'data-attempt': number, 'data-live': !endedAt };
  return h('log-view', { key: `${run} ${shard} ${number}`, ...data });
}
