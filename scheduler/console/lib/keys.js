// Keyboard shortcuts.

import { go } from './address.js';
import { findAll, h } from './dom.js';
import { openDialog } from '../parts/dialogs.js';
import { facts } from '../parts/widgets.js';

/** @type {Record<string, string>} */
const PLACES = { o: '', j: 'jobs', r: 'runs', p: 'apps', a: 'agents', c: 'cluster' };

/** @param {number} step */
function moveThroughRows(step) {
  const links = findAll('main tbody tr').flatMap((row) => findAll('a, button', row).slice(0, 1));
  const here = links.findIndex((link) => link.closest('tr')?.contains(document.activeElement));
  links[Math.max(here + step, 0)]?.focus();
}

function search() {
  const [box] = findAll('input[type=search]');
  if (box) box.focus();
  else go('jobs');
}

export function showKeys() {
  /** @type {[string, View][]} */
  const places = Object.entries(PLACES).map(([key, path]) => [`g ${key}`, `Go to ${path || 'the overview'}`]);
  const list = facts([
    ['/', 'Search; Enter goes to the first row'],
    ['j, k', 'Next row, previous row; Enter opens it'],
    ...places,
    ['?', 'This list'],
  ]);
  openDialog('Keys', (close) => [list, h('div.actions', {}, h('button', { onclick: close }, 'Close'))]);
}

export function listenToKeys() {
  /** @type {Record<string, () => void>} */
  const actions = { '/': search, '?': showKeys, j: () => moveThroughRows(1), k: () => moveThroughRows(-1) };
  let previous = '';
  addEventListener('keydown', (event) => {
    const isSearching = event.target instanceof HTMLInputElement && event.target.type === 'search';
    if (isSearching && ['Enter', 'ArrowDown'].includes(event.key)) {
      event.preventDefault();
      return moveThroughRows(1);
    }
    const isTyping =
      event.target instanceof Element && event.target.closest('input, textarea, select, dialog');
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = previous === 'g' && event.key in PLACES ? () => go(PLACES[event.key]) : actions[event.key];
    previous = event.key;
    if (!action) return;
    event.preventDefault();
    action();
  });
}
