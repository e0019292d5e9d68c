import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, duration, memory } from '../lib/format.js';
import { applyButton, memoryLimitOf, sizeOf } from '../parts/usage.js';
import { card, faint, heading, jobLink, load, pager, table } from '../parts/widgets.js';

/** @type {Column<Usage>[]} */
const COLUMNS = [
  ['Job', ({ jobName, shards }) => [jobLink(jobName), shards > 1 && faint(` × ${count(shards)}`)]],
  ['Takes', ({ durationMs }) => durationMs && duration(durationMs.p50), 'number'],
  ['CPU used of asked', ({ cpuCount, asked }) => cpuCount && load(cpuCount.p95, asked.cpuCount, count)],
  [
    'Memory used of asked',
    (usage) => usage.memoryMB && load(usage.memoryMB.max, memoryLimitOf(usage), memory),
  ],
  [
    'Wasted in a run',
    ({ wasted }) => (wasted.cpuCount + wasted.memoryMB > 0 ? sizeOf(wasted) : faint('nothing')),
  ],
  [
    'Suggested',
    ({ suggested, autoSize }) => (autoSize ? faint('sizes itself') : suggested && sizeOf(suggested)),
  ],
  ['', (usage) => h('div.actions', { key: usage.jobName }, applyButton(usage))],
];

/** @param {Route} route @returns {Promise<Shown>} */
export async function usagePage({ query: { cursor } }) {
  /** @type {Page<Usage>} */
  const page = await get('usage', { cursor, limit: 100 });
  const view = [
    heading('Usage', null),
    card(
      'The jobs that waste most',
      [table(COLUMNS, page.items, 'No attempt has ended yet.'), pager(page)],
      faint('For each shard: the 95th percentile of CPU, and the highest peak of memory'),
    ),
  ];
  return { title: 'Usage', view };
}
