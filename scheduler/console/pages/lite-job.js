// One Lite job: its items, its servers and its settings.

import { go, href } from '../lib/address.js';
import { get, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';
import { action, ask, graveAction, openDialog } from '../parts/dialogs.js';
import { badge, card, facts, faint, heading, json, pageOf, pager, table } from '../parts/widgets.js';
import { actor, jobButtons, refreshSoon, serversCard, statusBadge, switchButton } from './lite.js';

/** @type {Field[]} */
const FIELDS = [
  { name: 'cron', label: 'Cron', placeholder: 'only when triggered' },
  { name: 'timeZone', label: 'Time zone', placeholder: "each machine's" },
  { name: 'shardingTotalCount', label: 'Items', kind: 'number', required: true },
  { name: 'shardingItemParameters', label: 'Item parameters', placeholder: '0=east,1=west' },
  { name: 'jobParameter', label: 'Job parameter' },
  { name: 'description', label: 'Description' },
  {
    name: 'jobShardingStrategyType',
    label: 'Strategy',
    options: ['', 'AVG_ALLOCATION', 'ODEVITY', 'ROUND_ROBIN'],
    placeholder: 'default',
  },
  {
    name: 'jobExecutorServiceHandlerType',
    label: 'Thread pool',
    options: ['', 'CPU', 'SINGLE_THREAD'],
    placeholder: 'default',
  },
  {
    name: 'jobErrorHandlerType',
    label: 'Error handler',
    options: ['', 'LOG', 'THROW', 'IGNORE', 'EMAIL', 'WECHAT', 'DINGTALK', 'LARK', 'WEBHOOK'],
    placeholder: 'default',
  },
  { name: 'maxTimeDiffSeconds', label: 'Clock tolerance (s)', kind: 'number', hint: '-1 for no check' },
  { name: 'reconcileIntervalMinutes', label: 'Reconcile every (min)', kind: 'number' },
  { name: 'monitorExecution', label: 'Show running items', kind: 'flag' },
  { name: 'failover', label: 'Failover', kind: 'flag' },
  { name: 'misfire', label: 'Make up for a missed time', kind: 'flag' },
  { name: 'staticSharding', label: 'Keep the owners', kind: 'flag' },
  { name: 'props', label: 'Props', kind: 'pairs', wide: true },
];

/** @param {string[]} path @param {Fields} config */
function edit(path, config) {
  const submit = async (/** @type {Fields} */ values) => {
    if (JSON.stringify((await get(path)).config) !== JSON.stringify(config))
      throw new Error('The job has changed since this form was opened. Close it, and open it again.');
    await send('PUT', [...path, 'config'], values);
  };
  // The registry does not tell which names of its own an application has, beyond the one in use.
  const withOwn = (/** @type {Field} */ field) => ({
    ...field,
    options: field.options && [...new Set([...field.options, config[field.name] ?? ''])],
  });
  ask(`Edit Lite job ${config.jobName}`, {
    fields: FIELDS.map(withOwn),
    values: config,
    verb: 'Save',
    submit,
  });
}

/** @param {string[]} path */
async function showDump(path) {
  const { dump } = await get([...path, 'dump']);
  openDialog('Nodes', (close) => [h('pre', { tabindex: 0 }, dump), h('button', { onclick: close }, 'Close')]);
}

/** @param {Route} route @returns {Promise<Shown>} */
export async function liteJobPage({ name, query: { namespace = '' } }) {
  const path = ['lite', namespace, 'jobs', name];
  const job = await get(path);
  refreshSoon();
  /** @type {Column<Fields>[]} */
  const columns = [
    ['Item', (item) => String(item.item), 'number'],
    ['Status', (item) => [statusBadge(item.status), item.failover && [' ', badge('pending', 'taken over')]]],
    ['Owner', (item) => item.instanceId ?? faint('none')],
    [
      '',
      ({ item, status }) =>
        h(
          'div.actions',
          { key: item },
          switchButton(actor(namespace, { job: name, item }), status === 'DISABLED'),
        ),
    ],
  ];
  const remove = () => send('DELETE', path).then(() => go('lite', { namespace }));
  const buttons = [
    jobButtons(namespace, job),
    job.config && action('Edit', () => edit(path, job.config)),
    h('button', { onclick: () => showDump(path) }, 'Dump'),
    graveAction(
      'Delete',
      `Delete ${name}?`,
      'Its instances are shut down, and its settings are lost.',
      remove,
    ),
  ];
  // The registry has no node for an item before the job's first firing.
  const known = new Map(job.items.map((/** @type {Fields} */ item) => [item.item, item]));
  const page = pageOf(
    Array.from(
      { length: job.shardingTotalCount },
      (_, item) => known.get(item) ?? { item, status: 'SHARDING_FLAG' },
    ),
  );
  const summary = facts([
    ['Status', statusBadge(job.status)],
    ['Schedule', job.cron ? h('code', {}, job.cron) : 'one-off'],
    ['Instances', count(job.instanceCount)],
    ['Description', job.description],
  ]);
  const view = [
    heading(name, buttons, h('a', { href: href('lite', { namespace }) }, `Lite: ${namespace}`)),
    card(null, summary),
    card('Items', [table(columns, page.items, 'It has no items.'), pager(page)]),
    serversCard(namespace, job.servers, name),
    job.config && card('Config', json(job.config)),
  ];
  return { title: name, view };
}
