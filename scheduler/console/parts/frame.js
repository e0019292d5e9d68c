// What surrounds every page.

import { currentRoute, href, refresh } from '../lib/address.js';
import { findAll, h } from '../lib/dom.js';
import { localZone } from '../lib/format.js';
import { showKeys } from '../lib/keys.js';
import { caller, logOut, mayOperate, mayWrite, seesAllGroups } from '../lib/session.js';
import { notify } from './dialogs.js';

const THEME = 'belfry.theme';
const THEMES = ['auto', 'light', 'dark'];
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME) ?? 'auto';

function nextTheme() {
  root.dataset.theme = THEMES[(THEMES.indexOf(root.dataset.theme ?? '') + 1) % THEMES.length];
  localStorage.setItem(THEME, root.dataset.theme);
  refresh();
}

function sections() {
  const [all, admin] = [seesAllGroups(), mayWrite()];
  return [
    ['Overview', 'Jobs', 'Runs', 'Forecast', 'Apps', 'Agents', 'Usage', all && 'Cluster', all && 'Lite'],
    [
      'Alerts',
      'Groups',
      'Resources',
      'Calendars',
      'Secrets',
      all && admin && 'Accounts',
      all && admin && 'Tokens',
      admin && 'Audit',
    ],
  ].map((labels) => labels.filter((label) => label !== false));
}

/** @param {string} label */
function sectionLink(label) {
  const path = label === 'Overview' ? '' : label.toLowerCase();
  const here = currentRoute().path.replace('new-job', 'jobs').split('/')[0];
  return h('a', { href: href(path), 'aria-current': path === here && 'page' }, label);
}

/** @param {{ status: number }} refusal */
function warnOfLiveToken({ status }) {
  if (![400, 401].includes(status))
    notify(
      'This browser has forgotten the login, but no scheduler could end it. It stays valid until it expires.',
      'bad',
    );
}

export const brand = () =>
  h('a.brand', { href: href('') }, h('img', { src: 'console/icon.svg', alt: '' }), 'Belfry');

/** @param {View} content @param {string} problem Why the content may be out of date. */
export function frame(content, problem) {
  const footer = h(
    'footer',
    {},
    h(
      'p',
      {},
      h('strong', {}, caller()?.name),
      !mayWrite() && (mayOperate() ? ' (operator)' : ' (read only)'),
    ),
    h('p', {}, `Times in ${localZone}`),
    h('button', { onclick: nextTheme }, `Theme: ${root.dataset.theme}`),
    h('button', { onclick: showKeys }, 'Keys'),
    h('button', { onclick: () => logOut().catch(warnOfLiveToken) }, 'Log out'),
  );
  const links = sections().map((labels) => h('div', {}, labels.map(sectionLink)));
  return h(
    'div.frame',
    {},
    h('button.skip', { onclick: () => findAll('main')[0].focus() }, 'Skip to the content'),
    h('aside', {}, brand(), h('nav', { 'aria-label': 'Sections' }, links), footer),
    h('main', { tabindex: -1 }, problem && h('p.banner.bad', { role: 'alert' }, problem), content),
  );
}
