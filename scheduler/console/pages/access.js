// Accounts and API tokens.

import { now } from '../lib/api.js';
import { findAll, h } from '../lib/dom.js';
import { definitionsPage } from '../parts/definitions.js';
import { openDialog } from '../parts/dialogs.js';
import { time } from '../parts/time.js';
import { badge, faint } from '../parts/widgets.js';

/** @type {Field[]} */
const FIELDS = [
  { name: 'name', label: 'Name' },
  {
    name: 'role',
    label: 'Role',
    options: ['guest', 'operator', 'admin'],
    hint: 'A guest only reads. An operator also acts on runs',
  },
  {
    name: 'groups',
    label: 'Groups',
    kind: 'list',
    placeholder: 'all',
    hint: 'With commas between them. Empty for all groups',
  },
];

/** @type {Column<Fields>[]} */
const COLUMNS = [
  ['Role', ({ role }) => role],
  ['Groups', ({ groups }) => groups.join(', ') || faint('all'), 'prose'],
  ['Created', ({ createdAt }) => time(createdAt)],
];

export const accountsPage = () =>
  definitionsPage({
    title: 'Accounts',
    noun: 'account',
    purpose: 'Those in the settings, and those who use single sign-on, are not listed.',
    onDelete: 'It is logged out at once.',
    notEdited: ['createdAt'],
    fields: [
      ...FIELDS,
      { name: 'password', label: 'Password', kind: 'password', required: true, hint: '8 characters or more' },
    ],
    columns: COLUMNS,
  });

/** @param {{currentTarget: HTMLElement}} event */
function copyToken({ currentTarget: button }) {
  getSelection()?.selectAllChildren(findAll('pre.token')[0]);
  // The newer clipboard API is missing on a page that is served without TLS.
  if (document.execCommand('copy')) button.textContent = 'Copied';
}

/** @param {Fields} token */
function showOnce({ name, token }) {
  if (!token) return;
  openDialog(`The token ${name}`, (close) => [
    h('p', {}, 'Copy it now: it cannot be shown again.'),
    h('pre.token', {}, token),
    h(
      'div.actions',
      {},
      h('button', { onclick: copyToken }, 'Copy'),
      h('button.primary', { onclick: close }, 'Done'),
    ),
  ]);
}

/** @param {Fields} token */
const expiry = ({ expiresAt }) =>
  expiresAt ? [time(expiresAt), ' ', Date.parse(expiresAt) < now() && badge('expired')] : faint('never');

export const tokensPage = () =>
  definitionsPage({
    title: 'Tokens',
    noun: 'token',
    purpose: 'A token lets a program call the API without a password.',
    onDelete: 'Programs that use it are refused at once.',
    notEdited: ['createdAt'],
    fields: [
      ...FIELDS,
      { name: 'expiresAt', label: 'Expires', placeholder: 'never', hint: 'Such as 2028-01-01T00:00:00Z' },
    ],
    columns: [...COLUMNS, ['Expires', expiry]],
    onSaved: showOnce,
  });
