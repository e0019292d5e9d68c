import { go } from '../lib/address.js';
import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, plural } from '../lib/format.js';
import { action } from '../parts/dialogs.js';
import { ago } from '../parts/time.js';
import {
  badge,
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

/** What starts a job's runs. @param {Job} job @returns {View} */
export function triggerOf(job) {
  if (job.cron) return h('code', {}, job.cron);
  if (job.every) return `every ${job.every}`;
  if (job.after) return `after ${job.after.map((upstream) => upstream.job).join(', ')}`;
  return job.jobExecutionType === 'DAEMON' ? 'always on' : faint('on demand');
}

/** @param {Job} job */
export function activity({ disabled, status }) {
  const { running, waiting, deadLetters, crashing, appDisabled, problem, replicas } = status;
  const up = replicas?.healthy ?? replicas?.running ?? 0;
  return h(
    'span.badges',
    { title: problem },
    disabled && badge('disabled'),
    appDisabled && badge('appDisabled'),
    problem && badge('failing', crashing ? 'crashing' : 'failing'),
    replicas
      ? !disabled &&
          badge(
            up >= replicas.wanted ? 'running' : 'down',
            `${count(up)} of ${count(replicas.wanted)} ${'healthy' in replicas ? 'healthy' : 'running'}`,
          )
      : running > 0 && badge('running', `${count(running)} running`),
    status.rollout && status.rollout !== 'done' && badge(status.rollout),
    waiting > 0 && badge('waiting', `${count(waiting)} waiting`),
    deadLetters > 0 && badge('deadLetters', plural(deadLetters, 'dead letter')),
  );
}

/** @type {Column<Job>[]} */
const COLUMNS = [
  ['Job', (job) => [jobLink(job.jobName), job.description && h('div.faint.clipped', {}, job.description)]],
  ['Group', (job) => job.group],
  ['Runs', triggerOf, 'prose'],
  [
    'Last run',
    ({ status: { lastRun } }) =>
      lastRun && [runLink(lastRun.id, badge(lastRun.state)), ' ', faint(ago(lastRun.endedAt))],
    'whole',
  ],
  ['Now', (job) => [activity(job), job.status.problem && h('div.faint.clipped', {}, job.status.problem)]],
  ['Next', (job) => !job.disabled && ago(job.nextFireAt), 'number'],
];

/** @param {Route} route @returns {Promise<Shown>} */
export async function jobsPage({ query: { search, app, group, state, sort, cursor } }) {
  const states = tabs('state', [
    ['', 'All'],
    ['failing', 'Failing'],
    ['waiting', 'Waiting'],
    ['running', 'Running'],
    ['disabled', 'Disabled'],
  ]);
  const orders = tabs('sort', [
    ['', 'By name'],
    ['state', 'By state'],
  ]);
  const page = await get('jobs', { search, app, group, state, sort, cursor, status: true });
  const view = [
    heading(
      'Jobs',
      action('New job', () => go('new-job'), 'primary'),
    ),
    h(
      'div.toolbar',
      {},
      searchBox('search', 'Search by name, description, group or app'),
      states,
      orders,
      filterChips(['app', 'group']),
    ),
    card(null, [
      table(
        COLUMNS,
        page.items,
        search || app || group || state ? 'No job matches.' : 'There are no jobs yet.',
      ),
      pager(page),
    ]),
  ];
  return { title: 'Jobs', view };
}
