// A search of the logs of all a job's runs.
import { go, href, hrefWith } from '../lib/address.js';
import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { card, chosenDates, dateFilter, heading, jobLink, pager, table } from '../parts/widgets.js';

/** The search is costly, so it waits for Enter. @param {string} name @param {Query} [query] */
export function logSearchForm(name, query) {
  const onsubmit = (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    go(
      ['jobs', name, 'logs'], // With the time, the same search again is another address, and so is loaded again.
      { ...query, cursor: null, at: Date.now(), search: String(new FormData(event.target).get('search')) },
    );
  };
  const label = 'Text in the logs of its runs';
  return h(
    'form.toolbar',
    { onsubmit },
    h('input', { name: 'search', placeholder: label, 'aria-label': label, value: query?.search }),
    h('button', {}, 'Search logs'),
    query && dateFilter(),
  );
}

/** @param {Route} route @returns {Promise<Shown>} */
export async function jobLogsPage({ name, query }) {
  const { search, cursor } = query;
  /** @type {Page<LogLine>} */
  const page = search
    ? await get('logs', { job: name, search, cursor, ...chosenDates() })
    : { items: [], next: null };
  /** @type {Column<LogLine>[]} */
  const columns = [
    [
      'Run',
      ({ runId, shard, attempt }) =>
        h('a', { href: href(['runs', runId], { shard, attempt, find: search }) }, h('code', {}, runId)),
      'whole',
    ],
    ['Shard', ({ shard }) => shard, 'number'],
    ['Attempt', ({ attempt }) => attempt, 'number'],
    ['Line', ({ line }) => h('code', {}, line), 'prose'],
  ];
  const none = page.next
    ? [
        'Nothing in the runs that were searched so far. ',
        h('a', { href: hrefWith({ cursor: page.next }) }, 'Search older runs'),
      ]
    : 'No line holds that text.';
  const items = page.items.map((item, id) => ({ ...item, id }));
  const view = [
    heading('Search logs', null, jobLink(name)),
    logSearchForm(name, query),
    search &&
      card(null, [
        page.partial &&
          h(
            'p.banner.warn',
            {},
            'Some runs or parts of logs are gone or out of reach, and were not searched.',
          ),
        table(columns, items, none),
        pager({ ...page, partial: false }),
      ]),
  ];
  return { title: `Logs of ${name}`, view, isFixed: true };
}
