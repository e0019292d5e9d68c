import { get, now, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { plural } from '../lib/format.js';
import { action, graveAction, notify } from '../parts/dialogs.js';
import { runColumns } from '../parts/run-table.js';
import { ago } from '../parts/time.js';
import {
  card,
  faint,
  filterChips,
  heading,
  jobLink,
  pager,
  runLink,
  searchBox,
  table,
  tabs,
} from '../parts/widgets.js';

const FILTERS = ['parentId', 'group', 'tenant', 'correlationId', 'externalId', 'label'];

/** @type {[string, string][]} */
const LISTS = [
  ['all', 'All'],
  ['ready', 'Ready'],
  ['running', 'Running'],
  ['blocked', 'Blocked'],
  ['delayed', 'Delayed'],
  ['failed', 'Failed'],
  ['skipped', 'Skipped'],
  ['failover', 'Failover'],
  ['dead', 'Dead letters'],
];

/** @type {Column<Fields>[]} */
const RETRY_COLUMNS = [
  ['Run', (retry) => runLink(retry.runId)],
  ['Job', (retry) => jobLink(retry.jobName)],
  ['Shard', (retry) => retry.shard, 'number'],
  ['Attempt', (retry) => retry.attempt, 'number'],
  ['Was on', (retry) => retry.agent],
  ['Why it ended', (retry) => retry.reason?.message, 'prose'],
  ['Next attempt', (retry) => ago(retry.nextAttemptAt) || faint('when there is room'), 'number'],
];

/** @param {Route} route @returns {Promise<Shown>} */
export async function runsPage({ query }) {
  const list = query.list ?? 'all';
  const content = await (list === 'failover'
    ? retries(query)
    : list === 'dead'
      ? deadLetters(query)
      : runs(list, query));
  const search = list !== 'failover' && [searchBox('job', "A job's exact name"), filterChips(FILTERS)];
  return {
    title: 'Runs',
    view: [heading('Runs', null), h('div.toolbar', {}, tabs('list', LISTS), search), content],
  };
}

/** @param {string} list @param {Query} query */
async function runs(list, query) {
  const present = new Date(now() + 1000).toISOString();
  // Without the bound, a million delayed runs would stand before all that has happened.
  const chosen = {
    all: { to: present },
    ready: { state: 'pending', to: present },
    delayed: { state: 'pending', from: present },
  }[list];
  const filters = Object.fromEntries(['job', 'cursor', ...FILTERS].map((name) => [name, query[name]]));
  const page = await get('runs', { ...filters, ...(chosen ?? { state: list }) });
  return card(null, [table(runColumns(true), page.items, 'There are no such runs.'), pager(page)]);
}

/** @param {Query} query */
async function retries({ cursor }) {
  const page = await get('retries', { cursor });
  return card(null, [table(RETRY_COLUMNS, page.items, 'No shard waits to be tried again.'), pager(page)]);
}

/** @param {Query} query */
async function deadLetters({ job, cursor }) {
  const page = await get('dead-letters', { job, cursor });
  const retry = async (/** @type {Fields} */ choice) => {
    const { retried, refused } = await send('POST', 'dead-letters/retry', choice);
    if (retried.length > 0) notify(`Retried ${plural(retried.length, 'run')}.`);
    if (refused.length > 0)
      notify(`Could not retry ${plural(refused.length, 'run')}: ${refused[0].detail}`, 'bad');
  };
  const dismiss = (/** @type {Fields} */ choice) => send('POST', 'dead-letters/dismiss', choice);
  const buttons = (/** @type {Run} */ { id }) =>
    h(
      'div.actions',
      { key: id },
      action('Retry', () => retry({ ids: [id] })),
      action('Dismiss', () => dismiss({ ids: [id] })),
    );
  const [all, whose] = job ? [{ job }, `of ${job}`] : [{ all: true }, 'of every job'];
  const forAll = page.items.length > 0 && [
    graveAction('Retry all', `Retry the dead letters ${whose}?`, 'Their failed shards run again.', () =>
      retry(all),
    ),
    graveAction(
      'Dismiss all',
      `Dismiss the dead letters ${whose}?`,
      'They leave this list, and stay in the history.',
      () => dismiss(all),
    ),
  ];
  const rows = table([...runColumns(true), ['', buttons]], page.items, 'There are no dead letters.');
  return card('Runs that used up their retries', [rows, pager(page)], h('div.actions', {}, forAll));
}
