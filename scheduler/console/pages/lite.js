// The Lite jobs and servers of a namespace, and what the job's page shares with it.

import { currentRoute, go, href, refresh } from '../lib/address.js';
import { get, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';
import { action, graveAction, notify } from '../parts/dialogs.js';
import { badge, card, faint, heading, searchBox, table } from '../parts/widgets.js';

const REFRESH_MS = 2000;
/** The state whose colour each status takes, and its words. @type {Record<string, [string, string]>} */
const STATUSES = {
  OK: ['ready', 'ok'],
  CRASHED: ['lost', 'no instance'],
  SHARDING_FLAG: ['waiting', 'to be assigned'],
  RUNNING: ['running', 'running'],
  PENDING: ['idle', 'idle'],
};
let timer = 0;

/** The scheduler does not hear of changes in Lite's registry, so these pages ask again. */
export function refreshSoon() {
  clearTimeout(timer);
  timer = setTimeout(
    () => !document.hidden && currentRoute().path.startsWith('lite') && refresh(),
    REFRESH_MS,
  );
}

/** @param {string} status */
export const statusBadge = (status) => badge(...(STATUSES[status] ?? ['off', status.toLowerCase()]));

/** @param {string} namespace @param {Fields} target */
export const actor = (namespace, target) => (/** @type {string} */ verb) =>
  send('POST', ['lite', namespace, 'actions'], { action: verb, ...target });

/** @param {ReturnType<actor>} act @param {boolean} isDisabled */
export const switchButton = (act, isDisabled) =>
  isDisabled ? action('Enable', () => act('enable')) : action('Disable', () => act('disable'));

/** @param {string} namespace @param {Fields} job */
export function jobButtons(namespace, { jobName, status }) {
  const act = actor(namespace, { job: jobName });
  const trigger = () => act('trigger').then(() => notify(`Triggered ${jobName}.`));
  const canRun = !['CRASHED', 'DISABLED'].includes(status);
  return [
    canRun && action('Trigger', trigger),
    status !== 'CRASHED' && switchButton(act, status === 'DISABLED'),
  ];
}

/** @param {string} namespace @param {Fields[]} servers @param {string} [job] Only as far as this job goes. */
export function serversCard(namespace, servers, job) {
  const buttons = (/** @type {Fields} */ { serverIp, instances, jobNames, disabledJobNames }) => {
    const [act, what] = [actor(namespace, { job, server: serverIp }), `${job ?? 'all jobs'} on ${serverIp}`];
    const stop = () => act('shutdown');
    return h(
      'div.actions',
      { key: serverIp },
      switchButton(act, disabledJobNames.length === jobNames.length),
      instances.length > 0
        ? graveAction(
            'Shut down',
            `Shut down ${what}?`,
            'Only restarting their programs brings them back.',
            stop,
          )
        : graveAction(
            'Remove',
            `Remove ${what}?`,
            'The registry forgets it, and whether it is disabled.',
            () => act('remove'),
          ),
    );
  };
  const none = faint('none');
  /** @type {Column<Fields>[]} */
  const columns = [
    ['Server', (server) => h('strong', {}, server.serverIp)],
    ['Instances', (server) => server.instances.join(', ') || none, 'prose'],
    job
      ? [
          'State',
          (server) => (server.disabledJobNames.length > 0 ? badge('disabled') : badge('ready', 'enabled')),
        ]
      : ['Disabled jobs', (server) => `${server.disabledJobNames.length} of ${server.jobNames.length}`],
    ['', buttons],
  ];
  return card('Servers', table(columns, servers, 'No server has joined.'));
}

/** @param {string[]} namespaces @param {string} chosen */
function namespacePicker(namespaces, chosen) {
  const onchange = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    go('lite', { namespace: target.value });
  const options = namespaces.map((name) => h('option', { value: name, selected: name === chosen }, name));
  return h('select', { 'aria-label': 'Namespace', onchange }, options);
}

/** @param {Route} route @returns {Promise<Shown>} */
export async function litePage({ query }) {
  const { enabled, namespaces } = await get('lite');
  const [namespace, search] = [query.namespace ?? namespaces[0], query.search ?? ''];
  const top = heading('Lite', null, 'Jobs that run inside applications');
  if (enabled) refreshSoon();
  if (!enabled || !namespace) {
    const why = enabled
      ? 'This ZooKeeper has no Lite job. Start one with "belfry lite run".'
      : 'Set lite_zk_servers to manage the Lite jobs of a ZooKeeper here.';
    return { title: 'Lite', view: [top, card(null, h('p.empty', {}, why))] };
  }
  const { jobs, servers } = await get(['lite', namespace]);
  /** @type {Column<Fields>[]} */
  const columns = [
    [
      'Job',
      ({ jobName, description }) => [
        h('a', { href: href(['lite', jobName], { namespace }) }, jobName),
        description && h('div.faint', {}, description),
      ],
    ],
    ['Status', (job) => statusBadge(job.status)],
    ['Schedule', (job) => (job.cron ? h('code', {}, job.cron) : faint('one-off'))],
    ['Instances', (job) => count(job.instanceCount), 'number'],
    ['Items', (job) => count(job.shardingTotalCount), 'number'],
    ['', (job) => h('div.actions', { key: job.jobName }, jobButtons(namespace, job))],
  ];
  const matches = (/** @type {Fields} */ job) => job.jobName.toLowerCase().includes(search.toLowerCase());
  const view = [
    top,
    h(
      'div.toolbar',
      {},
      namespacePicker([...new Set([...namespaces, namespace])], namespace),
      searchBox('search', 'Search by name'),
    ),
    card(
      'Jobs',
      table(columns, jobs.filter(matches), search ? 'No job matches.' : 'This namespace has no job.'),
    ),
    serversCard(namespace, servers),
  ];
  return { title: 'Lite', view };
}
