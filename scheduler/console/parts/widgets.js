// The small pieces that pages are made of.

import { currentRoute, href, hrefWith, refresh } from '../lib/address.js';
import { h } from '../lib/dom.js';
import { words } from '../lib/format.js';

const TONES = {
  good: ['succeeded', 'ready', 'leader', 'delivered', 'healthy', 'done'],
  bad: [
    'failed',
    'failing',
    'down',
    'timedOut',
    'outOfMemory',
    'lost',
    'agentLost',
    'abandoned',
    'deadLetters',
    'held',
    'history',
    'storeFull',
    'expired',
    'unhealthy',
    'stuck',
    'rolledBack',
    'rollout',
  ],
  busy: ['running', 'starting', 'rolling'],
  warn: ['approval', 'pending', 'waiting', 'missed', 'draining', 'blocked', 'paused', 'canary'],
};

/** The class that colours a state. @param {string} state */
export const toneOf = (state) =>
  Object.entries(TONES).find(([, states]) => states.includes(state))?.[0] ?? 'plain';

/** @param {string} state @param {View} text */
export const badge = (state, text = words(state)) => h('span.badge', { class: toneOf(state) }, text);

/** @param {string} name */
export const jobLink = (name) =>
  h('a', { href: href(['jobs', name]), class: name.length < 30 && 'whole' }, name);

/** @param {string} name */
export const agentLink = (name) => h('a', { href: href(['agents', name]) }, name);

/** @param {string} id @param {View} text */
export const runLink = (id, text = h('code', {}, id)) => h('a', { href: href(['runs', id]) }, text);

/** @param {View} text */
export const faint = (text) => h('span.faint', {}, text);

/** @param {View} title @param {View} actions @param {View} [above] */
export function heading(title, actions, above) {
  return h(
    'header.heading',
    {},
    h('div', {}, above && h('p.faint', {}, above), h('h1', {}, title)),
    h('div.actions', {}, actions),
  );
}

/** @param {View} title @param {View} content @param {View} [aside] */
export function card(title, content, aside) {
  return h('section.card', {}, title && h('header', {}, h('h2', {}, title), aside), content);
}

/** Leaves out the facts that have no value. @param {[string, View][]} all */
export function facts(all) {
  const known = all.filter(([, value]) => value || value === 0);
  return h(
    'dl',
    {},
    known.map(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]),
  );
}

/** So that a row keeps the focus when others come before it. @param {any} item */
const identityOf = (item) =>
  item.id ?? item.name ?? item.runId ?? item.jobName ?? item.appName ?? item.item ?? item.number;

/** @template Item @param {Column<Item>[]} columns @param {Item[]} items @param {View} whenEmpty */
export function table(columns, items, whenEmpty) {
  if (items.length === 0) return h('p.empty', {}, whenEmpty);
  const head = columns.map(([name, , className]) => h('th', { scope: 'col', class: className }, name));
  const rows = items.map((item) =>
    h(
      'tr',
      { key: identityOf(item) },
      columns.map(([name, cell, className]) => h('td', { class: className, 'data-label': name }, cell(item))),
    ),
  );
  return h('div.scroll', {}, h('table', {}, h('thead', {}, h('tr', {}, head)), h('tbody', {}, rows)));
}

/** @param {Page<unknown>} page */
export function pager({ next, partial }) {
  const links = [
    partial && faint('Older runs may be missing: the history cannot be read, or earlier leaders keep it.'),
    currentRoute().query.cursor && h('a.button', { href: hrefWith({}) }, 'First page'),
    next && h('a.button', { href: hrefWith({ cursor: next }) }, 'Next page'),
  ];
  return links.some(Boolean) && h('nav.pager', { 'aria-label': 'Pages' }, links);
}

/** Pages a list that is all here. @template Item @param {Item[]} items @returns {Page<Item>} */
export function pageOf(items, size = 100) {
  const start = Number(currentRoute().query.cursor) || 0;
  return {
    items: items.slice(start, start + size),
    next: start + size < items.length ? String(start + size) : null,
  };
}

/**
 * Links that set one option of the address.
 * @param {string} option @param {[value: string, label: View][]} choices The first is the default.
 */
export function tabs(option, choices) {
  const chosen = currentRoute().query[option] ?? choices[0][0];
  const links = choices.map(([value, label]) =>
    h('a', { href: hrefWith({ [option]: value }), 'aria-current': value === chosen && 'true' }, label),
  );
  return h('nav.tabs', { 'aria-label': option }, links);
}

let typing = 0;

/** @param {string} option @param {string} label */
export function searchBox(option, label) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    history.replaceState(null, '', hrefWith({ [option]: target.value }));
    clearTimeout(typing);
    typing = setTimeout(refresh, 150);
  };
  return h('input', {
    type: 'search',
    name: option,
    placeholder: label,
    'aria-label': label,
    value: currentRoute().query[option],
    oninput,
  });
}

/** Two dates, which `chosenDates` turns into times. */
export function dateFilter() {
  const box = (/** @type {string} */ option, /** @type {string} */ label) => {
    const onchange = (/** @type {{target: HTMLInputElement}} */ { target }) => {
      history.replaceState(null, '', hrefWith({ [option]: target.value }));
      refresh();
    };
    return h(
      'label',
      {},
      `${label} `,
      h('input', { type: 'date', name: option, value: currentRoute().query[option], onchange }),
    );
  };
  return [box('from', 'Since'), box('to', 'Up to')];
}

/** Whole days in the browser's zone, as the page shows its times. */
export function chosenDates() {
  const { from, to } = currentRoute().query;
  const at = (/** @type {string | undefined} */ date, /** @type {string} */ time) =>
    date && new Date(`${date}T${time}`).toJSON();
  return { from: at(from, '00:00'), to: at(to, '23:59:59.999') };
}

/** Shows the filters that came with a link, each with a way to drop it. @param {string[]} options */
export function filterChips(options) {
  const { query } = currentRoute();
  const chip = (/** @type {string} */ option) =>
    h(
      'a.button',
      { href: hrefWith({ [option]: null }), title: 'Remove this filter' },
      `${option}: ${query[option]} ×`,
    );
  return options.filter((option) => query[option]).map(chip);
}

/** @param {number} used @param {number} total @param {(amount: number) => string} show */
export function load(used, total, show) {
  const meter = h('meter', { value: used, max: total || 1, high: 0.9 * total, optimum: 0 });
  return h('span.load', {}, meter, h('span', {}, `${show(used)} of ${show(total)}`));
}

/** @param {unknown} value */
export const json = (value) => h('pre', {}, JSON.stringify(value, null, 2));
