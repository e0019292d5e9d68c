import { go, href } from '../lib/address.js';
import { get, getIfAny, Refusal, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, memory, pairs, plural, words } from '../lib/format.js';
import { mayWrite } from '../lib/session.js';
import { action, graveAction, runAction } from '../parts/dialogs.js';
import { askToBackfill, askToCancel, askToRun } from '../parts/run-actions.js';
import { workflowCard } from '../parts/relations.js';
import { runColumns, runStrip } from '../parts/run-table.js';
import { isService, serviceCards } from '../parts/service.js';
import { timeAndAgo } from '../parts/time.js';
import { usageCard } from '../parts/usage.js';
import {
  badge,
  card,
  chosenDates,
  dateFilter,
  facts,
  faint,
  heading,
  json,
  pager,
  table,
  tabs,
} from '../parts/widgets.js';
import { definitionOf } from './job-editor.js';
import { logSearchForm } from './job-logs.js';
import { activity, triggerOf } from './jobs.js';

/** @param {Route} route @returns {Promise<Shown>} */
export async function jobPage({ name, query }) {
  const { state, cursor } = query;
  /** @type {[Job | Refusal, {reasons: Reason[]} | null, Page<Run>, Usage | null]} */
  const [job, explained, runs, usage] = await Promise.all([
    get(['jobs', name], { status: true }).catch((error) =>
      [403, 404].includes(error.status) ? error : Promise.reject(error),
    ),
    getIfAny(['jobs', name, 'explain']),
    get('runs', { job: name, state, cursor, limit: 60, ...chosenDates() }),
    getIfAny(['jobs', name, 'usage']),
  ]);
  const timeline = timelineCard(name, runs, Boolean(state || query.from || query.to));
  if (job instanceof Refusal) return absentJob(name, job, timeline);
  const group = job.group ? await getIfAny(['groups', job.group]) : null;
  const view = [
    heading([name, ' ', activity(job)], actions(job), h('a', { href: href('jobs') }, 'Jobs')),
    job.status.problem && h('p.banner.bad', {}, h('strong', {}, 'failing: '), job.status.problem),
    h('div.halves', {}, explanation(job, explained?.reasons ?? []), card('Definition', summary(job, group))),
    await serviceCards(job),
    await workflowCard(name, runs.items[0]?.scheduledAt, 'jobs'),
    usage && usageCard(usage),
    timeline,
  ];
  return { title: name, view };
}

/** @param {string} name @param {Page<Run>} runs @param {boolean} isFiltered */
function timelineCard(name, runs, isFiltered) {
  const states = tabs('state', [
    ['', 'All'],
    ['failed', 'Failed'],
    ['skipped', 'Skipped'],
    ['pending', 'Waiting'],
  ]);
  const content = [
    h('div.toolbar', {}, dateFilter(), logSearchForm(name)),
    runStrip(runs.items),
    table(runColumns(runs.items, false), runs.items, isFiltered ? 'No such runs.' : 'It has not run yet.'),
    pager(runs),
  ];
  return card('Timeline', content, states);
}

/** A job's runs outlast it, and stay with the group in which they started. @param {string} name @param {Refusal} refusal @param {View} timeline */
async function absentJob(name, refusal, timeline) {
  const isMoved = refusal.status === 403;
  if ((await get('runs', { job: name, limit: 1 })).items.length === 0)
    throw new Refusal(
      refusal.status,
      isMoved ? `The job '${name}' is in another group` : `There is no job '${name}'`,
    );
  return {
    title: name,
    view: [heading([name, ' ', badge(isMoved ? 'in another group' : 'deleted')], null), timeline],
  };
}

/** @param {Job} job */
function actions(job) {
  const post = (/** @type {string} */ verb, body = {}) => send('POST', ['jobs', job.jobName, verb], body);
  const isScheduled = job.cron || job.every;

  const remove = async () => {
    const { uid, revision } = await get(['jobs', job.jobName]);
    if (uid !== job.uid || revision !== job.revision)
      throw new Error('The job has changed since this was opened. Go back to see how.');
    await send('DELETE', ['jobs', job.jobName], {}, { 'If-Match': `"${revision}"` });
    go('jobs');
  };
  return [
    !isService(job) && runAction('Run now', () => askToRun(job), 'primary'),
    (isScheduled || Boolean(job.after?.length)) && runAction('Backfill', () => askToBackfill(job)),
    job.status.running + job.status.waiting > 1 &&
      runAction('Cancel runs', () => askToCancel(job.jobName, false)),
    action('Edit', () => go(['jobs', job.jobName, 'edit'])),
    isService(job) &&
      job.status.state === 'failing' &&
      job.status.running + job.status.waiting === 0 &&
      action('Start', () => post('enable')),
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
    ['Last success', !isService(job) && (timeAndAgo(job.status.lastSuccessAt) || faint('none'))],
  ]);
  const title = job.status.running > 0 ? 'What is waiting, and why' : 'Why it is not running now';
  return card(
    title,
    [lines.length > 0 ? h('ul.reasons', {}, lines) : h('p.faint', {}, 'Nothing holds it back.'), times],
    reset,
  );
}

/** @param {Job} job */
function retries({ retry, failover }) {
  if (!retry) return failover ? 'by failover' : faint('none');
  const { maxAttempts, backoff = 'exponential', delay, delays, cron, deadline } = retry;
  const pauses = [backoff, delay ?? delays?.join(', ') ?? cron].filter(Boolean).join(' ');
  return [maxAttempts && plural(maxAttempts, 'attempt'), pauses, deadline && `within ${deadline}`]
    .filter(Boolean)
    .join(', ');
}

/** @param {Fields} check */
function describeCheck({ http, command }) {
  if (http) return `GET ${http}`;
  return command ? [command].flat().join(' ') : 'TCP';
}

/** @param {string[] | undefined} all */
const codeLines = (all) => all && all.length > 0 && all.map((line) => h('div', {}, h('code', {}, line)));

/** @param {Job} job @param {Fields | null} group */
function summary(job, group) {
  const command = Array.isArray(job.command) ? JSON.stringify(job.command) : job.command;
  const list = facts([
    ['Description', job.description],
    ['Runs', [triggerOf(job), job.cron && faint(` in ${job.timeZone}`)]],
    [
      'Calendar',
      job.calendar && [
        h('a', { href: href('calendars', { search: job.calendar }) }, job.calendar),
        faint(`, on a holiday: ${job.onHoliday ?? 'skip'}`),
      ],
    ],
    [
      'Hook',
      job.hook &&
        h('code', {}, new URL(`api/v1/hooks/${encodeURIComponent(job.jobName)}`, location.href).href),
    ],
    ['Parameters', Object.keys(job.parameters ?? {}).join(', ')],
    [
      'Approval',
      job.approval && `needed for each run${job.approval.timeout ? `, within ${job.approval.timeout}` : ''}`,
    ],
    ['Waits for', job.waitFor && h('code', {}, job.waitFor.command)],
    ['Files', job.outputFiles && 'kept for later steps'],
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
    ['Ports', job.ports?.join(', ')],
    ['Health check', job.healthCheck && h('code', {}, describeCheck(job.healthCheck))],
    ['Updates', isService(job) && (job.update ? 'a few replicas at a time' : 'restart all replicas at once')],
    ['Spread by', job.spreadBy],
    ['Finish by', job.finishBy && h('a', { href: href('forecast', { search: job.jobName }) }, job.finishBy)],
    ['Timeout', job.timeout ?? faint('none')],
    ['Retries', isService(job) ? 'a replica that ends is always started again' : retries(job)],
    ['Variables', codeLines(Object.entries(job.env ?? {}).map(([name, value]) => `${name}=${value}`))],
    [
      'Secrets',
      codeLines(Object.entries(job.secrets ?? {}).map(([name, secret]) => `${name} from ${secret}`)),
    ],
    ['User', job.user ?? group?.users?.[0]],
    [
      'Isolation',
      [(job.sandbox || group?.sandbox) && !job.image && 'sandbox', job.network === 'none' && 'no network']
        .filter(Boolean)
        .join(', '),
    ],
    ['Mounts', codeLines(job.mounts)],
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
