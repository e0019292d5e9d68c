// An attempt's output, as it is written.

import { messageOf, request, withQuery } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { pause } from '../lib/live.js';

/** A browser is slow to lay out more. */
const KEPT_CHARACTERS = 300_000;
const CUT = '[Only the end is shown. Download has the rest.]\n';
// eslint-disable-next-line no-control-regex -- these are a terminal's colour codes
const COLOURS = /\x1b\[[0-9;?]*[A-Za-z]/g;

class LogView extends HTMLElement {
  #reading = new AbortController();
  #follow = () => {
    this.#reading.abort();
    this.#reading = new AbortController();
    if (!document.hidden) this.#readToEnd(this.#reading.signal);
  };

  connectedCallback() {
    document.addEventListener('visibilitychange', this.#follow);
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
        this.dataset.note = this.textContent ? '' : 'It wrote nothing.';
        return;
      } catch (error) {
        if (!signal.aborted) this.dataset.note = `The log broke off: ${messageOf(error)}`;
        await pause(2000);
      }
    }
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    const { body } = await request(this.dataset.url ?? '', { signal });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    const shown = new Text();
    let [fresh, timer] = ['', 0];
    // Appending leaves a selection as it is.
    const draw = () => {
      const isAtEnd = this.scrollHeight - this.scrollTop - this.clientHeight < 40;
      shown.appendData(fresh.replace(COLOURS, ''));
      if (shown.length > KEPT_CHARACTERS) shown.replaceData(0, shown.length - KEPT_CHARACTERS, CUT);
      if (isAtEnd && getSelection()?.isCollapsed) this.scrollTop = this.scrollHeight;
      [fresh, timer] = ['', 0];
    };
    this.replaceChildren(shown);
    this.dataset.note = 'Following…';
    for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
      fresh = (fresh + chunk.value).slice(-2 * KEPT_CHARACTERS);
      timer ||= setTimeout(draw, 100);
    }
    clearTimeout(timer);
    draw();
  }
}

customElements.define('log-view', LogView);

/** @param {string} id @param {Query} query */
const logUrl = (id, query) => `v1/${withQuery(['runs', id, 'logs'], query)}`;

/** @param {string} id @param {number} shard @param {number} attempt */
export function logView(id, shard, attempt) {
  const url = logUrl(id, { shard, attempt, follow: true });
  return h('log-view', { key: url, 'data-url': url, role: 'log', tabindex: 0, 'aria-label': 'Log' });
}

/** @param {string} id @param {number} shard @param {number} attempt */
export async function downloadLog(id, shard, attempt) {
  const href = URL.createObjectURL(await (await request(logUrl(id, { shard, attempt }))).blob());
  Object.assign(document.createElement('a'), { href, download: `${id}-${shard}-${attempt}.log` }).click();
  URL.revokeObjectURL(href);
}
