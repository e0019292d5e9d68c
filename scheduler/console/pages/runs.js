import { get, now } from '../lib/api.js';
import { h } from '../lib/dom.js';

import { runColumns } from '../parts/run-table.js';
import { ago } from '../parts/time.js';
import {
  card,
  chosenDates,
  dateFilter,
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
import { deadLetters } from './dead-letters.js';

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
  ['Next attempt', (retry) => ago(retry.nextAttemptAt) || faint('when an agent is free'), 'number'],
];

/** @param {Route} route @returns {Promise<Shown>} */
export async function runsPage({ query }) {
  const list = query.list ?? 'all';
  const filters = {
    ...Object.fromEntries(['job', ...FILTERS].map((name) => [name, query[name]])),
    ...chosenDates(),
  };
  const load = { failover: retries, dead: deadLetters }[list] ?? runsIn(list);
  const content = await load(filters, query.cursor);
  const search = list !== 'failover' && [
    searchBox('job', "A job's exact name"),
    dateFilter(),
    filterChips(FILTERS),
  ];
  return {
    title: 'Runs',
    view: [heading('Runs', null), h('div.toolbar', {}, tabs('list', LISTS), search), content],
  };
}

/** @param {string} list */
const runsIn = (list) => async (/** @type {Query} */ filters, /** @type {string} */ cursor) => {
  const present = new Date(now() + 1000).toISOString();
  // Without the bound, a million delayed runs would stand before all that has happened.
  const to = filters.to && filters.to < present ? filters.to : present;
  const from = filters.from && filters.from > present ? filters.from : present;
  const chosen = { all: { to }, ready: { state: 'pending', to }, delayed: { state: 'pending', from } }[list];
  const page = await get('runs', { ...filters, cursor, ...(chosen ?? { state: list }) });
  return card(null, [
    table(runColumns(page.items, true), page.items, 'There are no such runs.'),
    pager(page),
  ]);
};

/** @param {Query} _filters @param {string} cursor */
async function retries(_filters, cursor) {
  const page = await get('retries', { cursor });
  return card(null, [table(RETRY_COLUMNS, page.items, 'No shard waits to be tried again.'), pager(page)]);
}
