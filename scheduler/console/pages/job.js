import { go, href } from '../lib/address.js';
import { get, getIfAny, Refusal, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, memory, pairs, plural, words } from '../lib/format.js';
import { mayWrite } from '../lib/session.js';
import { action, ask, graveAction, notify } from '../parts/dialogs.js';
import { workflowCard } from '../parts/relations.js';
import { runColumns, runStrip } from '../parts/run-table.js';
import { timeAndAgo } from '../parts/time.js';
import { usageCard } from '../parts/usage.js';
import { badge, card, facts, faint, heading, json, pager, table, tabs } from '../parts/widgets.js';
import { definitionOf } from './job-editor.js';
import { activity, triggerOf } from './jobs.js';

/** @type {Field[]} */
const SUBMISSION = [
  { name: 'parameter', label: 'Parameter', hint: "Replaces the job's own for this run", wide: true },
  { name: 'delay', label: 'Delay', placeholder: 'none', hint: 'Such as 30s or 2h', wide: true },
];
/** @type {Field[]} */
const RANGE = [
  { name: 'from', label: 'From', required: true, placeholder: 'YYYY-MM-DD' },
  { name: 'to', label: 'To', required: true, placeholder: 'YYYY-MM-DD' },
];

/** @param {Route} route @returns {Promise<Shown>} */
export async function jobPage({ name, query: { state, cursor } }) {
  /** @type {[Job | null, {reasons: Reason[]}, Page<Run>, Usage | null]} */
  const [job, explained, runs, usage] = await Promise.all([
    getIfAny(['jobs', name], { status: true }),
    getIfAny(['jobs', name, 'explain']),
    get('runs', { job: name, state, cursor, limit: 60 }),
    getIfAny(['jobs', name, 'usage']),
  ]);
  const states = tabs('state', [
    ['', 'All'],
    ['failed', 'Failed'],
    ['skipped', 'Skipped'],
    ['pending', 'Waiting'],
  ]);
  const timeline = [
    runStrip(runs.items),
    table(runColumns(false), runs.items, state ? 'No such runs.' : 'It has not run yet.'),
    pager(runs),
  ];
  if (!job || !explained) {
    if (runs.items.length === 0 && !state) throw new Refusal(404, `There is no job '${name}'`);
    return {
      title: name,
      view: [heading([name, ' ', badge('deleted')], null), card('Timeline', timeline, states)],
    };
  }
  const view = [
    heading([name, ' ', activity(job)], actions(job), h('a', { href: href('jobs') }, 'Jobs')),
    h('div.halves', {}, explanation(job, explained.reasons), card('Definition', summary(job))),
    await workflowCard(name, runs.items[0]?.scheduledAt, 'jobs'),
    usage && usageCard(usage),
    card('Timeline', timeline, states),
  ];
  return { title: name, view };
}

/** @param {Job} job */
function actions(job) {
  const post = (/** @type {string} */ verb, body = {}) => send('POST', ['jobs', job.jobName, verb], body);
  const trigger = async (/** @type {Fields} */ values) => go(['runs', (await post('runs', values)).id]);
  const backfill = async (/** @type {Fields} */ range) =>
    notify(`Made ${plural((await post('backfill', range)).items.length, 'run')}.`);
  const intro = `Makes a run for each past time of the schedule in this range. Give dates in ${job.timeZone}, or times such as 2027-01-31T16:00:00Z.`;
  const isScheduled = job.cron || job.every;
  const isService = job.jobExecutionType === 'DAEMON' && !isScheduled;
  const remove = () => send('DELETE', ['jobs', job.jobName]).then(() => go('jobs'));
  return [
    !isService &&
      action(
        'Run now',
        () => ask(`Run ${job.jobName}`, { fields: SUBMISSION, verb: 'Run', submit: trigger }),
        'primary',
      ),
    isScheduled &&
      action('Backfill', () =>
        ask(`Backfill ${job.jobName}`, { intro, fields: RANGE, verb: 'Backfill', submit: backfill }),
      ),
    action('Edit', () => go(['jobs', job.jobName, 'edit'])),
    action(job.disabled ? 'Enable' : 'Disable', () => post(job.disabled ? 'enable' : 'disable')),
    graveAction(
      'Delete',
      `Delete ${job.jobName}?`,
      'Its unfinished runs are cancelled. Its history stays.',
      remove,
    ),
  ];
}

/** @param {Job} job @param {Reason[]} reasons */
function explanation(job, reasons) {
  const lines = reasons.map(({ code, message }) =>
    h('li', {}, h('strong', {}, words(code)), h('span', {}, message)),
  );
  const reset =
    reasons.some(({ code }) => code === 'scheduleAhead') &&
    action('Resume from now', () => send('POST', ['jobs', job.jobName, 'reset']));
  const times = facts([
    ['Next time', !job.disabled && timeAndAgo(job.nextFireAt)],
    ['Last success', timeAndAgo(job.status.lastSuccessAt) || faint('none')],
  ]);
  const title = job.status.running > 0 ? 'What is waiting, and why' : 'Why it is not running now';
  return card(
    title,
    [lines.length > 0 ? h('ul.reasons', {}, lines) : h('p.faint', {}, 'Nothing holds it back.'), times],
    reset,
  );
}

/** @param {Job} job */
function summary(job) {
  const command = Array.isArray(job.command) ? JSON.stringify(job.command) : job.command;
  const list = facts([
    ['Description', job.description],
    ['Runs', [triggerOf(job), job.cron && faint(` in ${job.timeZone}`)]],
    ['Command', command && h('code', {}, command)],
    ['App', job.appName && h('a', { href: href('apps', { search: job.appName }) }, job.appName)],
    ['Group', job.group && h('a', { href: href('jobs', { group: job.group }) }, job.group)],
    [
      'Size',
      [
        `${plural(job.shardingTotalCount, 'shard')} of ${count(job.cpuCount)} CPU and ${memory(job.memoryMB)}`,
        job.autoSize && faint(' as a first guess'),
        job.cpuLimit && faint(`, capped at ${count(job.cpuLimit)} CPU`),
      ],
    ],
    ['Image', job.image && h('code', {}, job.image)],
    ['User', job.user],
    [
      'Isolation',
      [job.sandbox && !job.image && 'sandbox', job.network === 'none' && 'no network']
        .filter(Boolean)
        .join(', '),
    ],
    ['Mounts', job.mounts?.map((/** @type {string} */ mount) => h('div', {}, h('code', {}, mount)))],
    ['Uses', job.uses && h('a', { href: href('resources') }, pairs(job.uses))],
    [
      'Priority',
      (job.priority || job.preemptible) && [job.priority ?? 0, job.preemptible && faint(', preemptible')],
    ],
    [
      'Revision',
      [
        job.revision,
        mayWrite() && [' · ', h('a', { href: href('audit', { kind: 'job', name: job.jobName }) }, 'Changes')],
      ],
    ],
  ]);
  return [list, h('details', {}, h('summary', {}, 'All fields'), json(definitionOf(job)))];
}
