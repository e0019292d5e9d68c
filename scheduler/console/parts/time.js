// Times on a page. Each has its exact value in UTC as a tooltip.

import { now } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { duration, localTime, relative } from '../lib/format.js';

/** Keeps its own text current, so that the page need not be drawn each second. */
class RelativeTime extends HTMLElement {
  static observedAttributes = ['title'];

  attributeChangedCallback() {
    const text = relative(Date.parse(this.title) - now());
    if (this.textContent !== text) this.textContent = text;
  }
}

customElements.define('relative-time', RelativeTime);
setInterval(() => {
  for (const element of document.querySelectorAll('relative-time')) {
    if (element instanceof RelativeTime) element.attributeChangedCallback();
  }
}, 1000);

/** @param {string | null | undefined} at */
export const ago = (at) => at && h('relative-time', { title: at });

/** @param {string | null | undefined} at */
export const time = (at) => at && h('time', { datetime: at, title: at }, localTime(at));

/** @param {string | null | undefined} at */
export const timeAndAgo = (at) => at && [time(at), h('span.faint', {}, ' (', ago(at), ')')];

/** @param {Run | Attempt} work */
export const lengthMs = ({ startedAt, endedAt }) =>
  startedAt ? (endedAt ? Date.parse(endedAt) : now()) - Date.parse(startedAt) : 0;

/** @param {Run | Attempt} work */
export const took = (work) =>
  work.startedAt && (work.endedAt ? duration(lengthMs(work)) : ['began ', ago(work.startedAt)]);
