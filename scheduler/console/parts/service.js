// A job's rollout, its replicas and its instances.

import { getIfAny, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, duration, memory, plural } from '../lib/format.js';
import { action, graveAction } from './dialogs.js';
import { ago, timeAndAgo } from './time.js';
import { agentLink, badge, card, facts, faint, table } from './widgets.js';

const ROWS_SHOWN = 200;

/** @param {Job} job */
export const isService = (job) => job.jobExecutionType === 'DAEMON' && !job.cron && !job.every;

/** Those that apply to the job. @param {Job} job @returns {Promise<View>} */
export async function serviceCards(job) {
  const ask = (/** @type {unknown} */ applies, /** @type {string} */ what) =>
    applies ? getIfAny(['jobs', job.jobName, what]) : null;
  const [rollout, endpoints, instances] = await Promise.all([
    ask(job.update, 'rollout'),
    ask(isService(job) || job.ports, 'endpoints'),
    ask(job.pull, 'instances'),
  ]);
  return [
    rollout && rolloutCard(job, rollout),
    endpoints && replicasCard(job, endpoints.items),
    instances && instancesCard(instances.items),
  ];
}

/** @param {Job} job @param {Fields} rollout */
function rolloutCard({ jobName }, rollout) {
  const { state, message, updated, shards, versions, undecided, revision } = rollout;
  const decide = (/** @type {string} */ verb) => send('POST', ['jobs', jobName, verb]);
  const buttons = undecided && [
    state !== 'rolling' &&
      action(state === 'stuck' ? 'Try on' : 'Promote', () => decide('promote'), 'primary'),
    graveAction(
      'Roll back',
      `Roll ${jobName} back?`,
      `Revision ${revision} is given up, and the job gets its earlier definition back.`,
      () => decide('rollback'),
    ),
  ];
  const content = [
    h('p', {}, badge(state), ' ', message),
    state === 'rolling' && h('progress', { value: updated, max: shards, 'aria-label': 'Replicas updated' }),
    facts([
      ['Began', timeAndAgo(rollout.startedAt)],
      ['Ended', timeAndAgo(rollout.endedAt)],
    ]),
    versions.length > 1 && comparison(versions),
  ];
  return card('Rollout', content, h('div.actions', {}, buttons));
}

/** A column for each version. @param {Fields[]} versions */
function comparison(versions) {
  const unlessNull = (/** @type {any} */ value, /** @type {(value: any) => string} */ show) =>
    value === null ? faint('–') : show(value);
  /** @type {{name: string, of: (version: Fields) => View}[]} */
  const rows = [
    { name: 'Shards', of: ({ shards }) => count(shards) },
    { name: 'Healthy', of: ({ healthy }) => unlessNull(healthy, count) },
    { name: 'Attempts', of: ({ attempts }) => count(attempts) },
    {
      name: 'Failures',
      of: ({ failures, attempts }) =>
        failures > 0
          ? badge('failed', `${count(failures)} (${Math.round((100 * failures) / attempts)}%)`)
          : '0',
    },
    { name: 'Mean duration', of: ({ meanDurationMs }) => unlessNull(meanDurationMs, duration) },
    { name: 'Longest duration', of: ({ maxDurationMs }) => unlessNull(maxDurationMs, duration) },
    { name: 'Mean CPU', of: ({ cpuCount }) => unlessNull(cpuCount, count) },
    { name: 'Peak memory', of: ({ peakMemoryMB }) => unlessNull(peakMemoryMB, memory) },
  ];
  /** @type {Column<(typeof rows)[number]>[]} */
  const columns = versions.map((version) => [
    `Revision ${version.revision}`,
    ({ of }) => of(version),
    'number',
  ]);
  const shown = rows.filter(({ name }) => name !== 'Healthy' || versions[0].healthy !== null);
  return table([['Figure', ({ name }) => name], ...columns], shown, '');
}

/** @param {Job} job @param {Fields[]} endpoints */
function replicasCard(job, endpoints) {
  const addresses = (/** @type {Fields} */ { host, ports }) =>
    Object.entries(ports).map(([name, port]) =>
      h('div', {}, h('code', {}, `${host.includes(':') ? `[${host}]` : host}:${port}`), ' ', faint(name)),
    );
  const passing = job.healthCheck ? 'healthy' : 'running';
  /** @type {Column<Fields>[]} */
  const columns = [
    ['Shard', ({ shard }) => String(shard)],
    ['State', ({ healthy }) => badge(healthy ? passing : 'unhealthy')],
    ['Agent', ({ agent }) => agentLink(agent)],
    ['Address', addresses],
    ['Revision', ({ revision }) => String(revision), 'number'],
  ];
  const byNeed = endpoints.toSorted((one, other) => Number(one.healthy) - Number(other.healthy));
  const shown = (endpoints.length > ROWS_SHOWN ? byNeed : endpoints).slice(0, ROWS_SHOWN);
  const rest =
    endpoints.length > ROWS_SHOWN &&
    faint(`${ROWS_SHOWN} of ${count(endpoints.length)}, the unhealthy first`);
  return card('Replicas', table(columns, shown, 'No replica is running.'), rest);
}

/** @param {Fields[]} instances */
function instancesCard(instances) {
  /** @type {Column<Fields>[]} */
  const columns = [
    ['Instance', ({ id }) => h('code', {}, id)],
    ['Host', ({ host }) => host],
    ['State', ({ stopping }) => (stopping ? badge('draining', 'stopping') : badge('ready'))],
    [
      'Shards',
      ({ shards }) => (shards.length > 20 ? plural(shards.length, 'shard') : shards.join(', ') || faint('–')),
    ],
    ['Running', ({ running }) => count(running), 'number'],
    ['Joined', ({ since }) => ago(since), 'number'],
  ];
  return card('Instances', table(columns, instances, 'No instance of an application runs this job.'));
}
