// A log's lines as a terminal would leave them.

/** More than an agent keeps of one log. A followed log can go on for ever. */
const KEPT_CHARACTERS = 40_000_000;
const LONGEST_LINE = 100_000;
// eslint-disable-next-line no-control-regex -- these are a terminal's colour codes
const COLOURS = /\x1b\[[0-9;?]*[A-Za-z]/g;
const GAP = /^\[belfry: log truncated, (\d+) bytes omitted\]$/;

/** A progress bar redraws its line after each carriage return. @param {string} line */
const lastDrawn = (line) => line.replace(COLOURS, '').split('\r').findLast(Boolean) ?? '';

export class LogText {
  /** The finished ones. @type {string[]} */
  lines = [];
  /** How many came before those. */
  dropped = 0;
  /** The bytes that the agent did not keep. */
  omitted = 0;
  #unfinished = '';
  #characters = 0;

  get lastLine() {
    return lastDrawn(this.#unfinished);
  }

  get isEmpty() {
    return this.lines.length === 0 && this.#unfinished === '';
  }

  /** @param {string} chunk */
  add(chunk) {
    const lines = (this.#unfinished + chunk).split('\n');
    const last = lines.pop() ?? '';
    this.#unfinished = last.slice(last.lastIndexOf('\r', last.length - 2) + 1);
    if (this.#unfinished.length > LONGEST_LINE) {
      lines.push(this.#unfinished);
      this.#unfinished = '';
    }
    for (const line of lines.map(lastDrawn)) {
      this.lines.push(line);
      this.#characters += line.length + 1;
      this.omitted += Number(GAP.exec(line)?.[1] ?? 0);
    }
    if (this.#characters > KEPT_CHARACTERS) {
      const oldest = this.lines.splice(0, this.lines.length >> 1);
      this.dropped += oldest.length;
      for (const line of oldest) this.#characters -= line.length + 1;
    }
  }

  /**
   * The finished lines from this number on, but only the last of them that fit.
   * @param {number} first From 0. @param {number} characters
   */
  since(first, characters) {
    let start = this.lines.length;
    for (let size = 0; start > Math.max(first - this.dropped, 0) && size <= characters;)
      size += this.lines[--start].length + 1;
    return this.lines
      .slice(start)
      .map((line) => `${line}\n`)
      .join('');
  }

  /** Each with its number, from 1. @param {string} text In any letter case. */
  matching(text) {
    const [wanted, found] = [text.toLowerCase(), /** @type {[number, string][]} */ ([])];
    for (const [index, line] of [...this.lines, this.lastLine].entries()) {
      if (line.toLowerCase().includes(wanted)) found.push([this.dropped + index + 1, line]);
    }
    return found;
  }
}
