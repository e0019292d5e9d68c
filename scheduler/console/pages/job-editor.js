import { go, href } from '../lib/address.js';
import { get, messageOf, Refusal, send } from '../lib/api.js';
import { h, render } from '../lib/dom.js';
import { mayWrite } from '../lib/session.js';
import { notifyOfWarnings } from '../parts/dialogs.js';
import { form, readOthers } from '../parts/form.js';
import { isService } from '../parts/service.js';
import { ago } from '../parts/time.js';
import { card, faint, heading } from '../parts/widgets.js';

const CRON_EXAMPLES = ['*/5 * * * *', '0 3 * * *', '30 6 * * MON-FRI', '@hourly', '0 0 12 L * ?'];

/** The objects of which each part has a control of its own. */
const NESTED = ['retry', 'waitFor', 'hook', 'healthCheck', 'update'];

/** @param {boolean} isNew @param {string[]} apps @param {string[]} calendars @returns {Record<string, Field[]>} */
const sectionsOf = (isNew, apps, calendars) => ({
  'What it runs': [
    { name: 'jobName', label: 'Name', required: true, fixed: !isNew },
    { name: 'description', label: 'Description' },
    { name: 'group', label: 'Group' },
    {
      name: 'command',
      label: 'Command',
      kind: 'command',
      hint: "A line for sh, or a JSON array. Empty for the app's script or the image's entry point",
    },
    { name: 'successExitCodes', label: 'Exit codes that succeed', kind: 'numbers', placeholder: '0' },
    { name: 'appName', label: 'App', suggestions: apps, placeholder: 'none' },
    { name: 'image', label: 'Image', placeholder: 'none', hint: 'Such as python:3.13' },
    { name: 'jobParameter', label: 'Parameter' },
    { name: 'jobExecutionType', label: 'Type', options: ['TRANSIENT', 'DAEMON'] },
  ],
  When: [
    { name: 'cron', label: 'Cron', suggestions: CRON_EXAMPLES, hint: 'Unix (5 fields) or Quartz (6 or 7)' },
    { name: 'every', label: 'Or every', hint: 'Such as 90s or 15m' },
    {
      name: 'timeZone',
      label: 'Time zone',
      suggestions: Intl.supportedValuesOf('timeZone'),
      placeholder: "the scheduler's",
    },
    { name: 'calendar', label: 'Calendar', suggestions: calendars, placeholder: 'none' },
    {
      name: 'onHoliday',
      label: 'On its holidays',
      options: ['', 'skip', 'before', 'after'],
      placeholder: 'default',
    },
    {
      name: 'overlap',
      label: 'If still running',
      options: ['', 'skip', 'queueOne', 'queueAll', 'replace', 'allow'],
      placeholder: 'default',
    },
    { name: 'catchUp', label: 'Missed times to run', kind: 'number', placeholder: '1' },
    { name: 'timeout', label: 'Timeout', placeholder: 'none' },
    {
      name: 'finishBy',
      label: 'Must finish by',
      placeholder: 'no deadline',
      hint: 'Such as 06:00, or 2h from its time',
    },
    { name: 'waitForChildren', label: 'Wait for background processes', kind: 'flag' },
    {
      name: 'expectedDuration',
      label: 'Expected duration',
      placeholder: 'unknown',
      hint: 'Until it has a history',
    },
  ],
  Pipeline: [
    {
      name: 'waitFor.command',
      label: 'Wait until this succeeds',
      hint: 'Such as test -e /data/ready',
      wide: true,
    },
    { name: 'waitFor.every', label: 'Check every', placeholder: '1m' },
    { name: 'waitFor.timeout', label: 'Stop checking after', placeholder: '24h' },
    { name: 'hook.secret', label: 'Secret that signs its hook', placeholder: 'no hook' },
    { name: 'outputFiles', label: 'Keep its files for later steps', kind: 'flag' },
    { name: 'approval', label: 'Each run needs an approval', kind: 'switch' },
  ],
  Service: [
    { name: 'ports', label: 'Ports', kind: 'list', hint: 'Names, such as http, metrics' },
    { name: 'healthCheck.http', label: 'Check this path', hint: 'Such as /healthz' },
    { name: 'healthCheck.command', label: 'Or this command', kind: 'command' },
    { name: 'healthCheck.every', label: 'Time between checks', placeholder: '5s' },
    {
      name: 'healthCheck.failures',
      label: 'Failed checks before a restart',
      kind: 'number',
      placeholder: '3',
    },
    {
      name: 'update.maxUnavailable',
      label: 'Replicas to replace at a time',
      kind: 'number',
      placeholder: 'all',
    },
    { name: 'update.canary', label: 'Canary shards', kind: 'number', placeholder: '0' },
    { name: 'update.deadline', label: 'Time to become healthy', placeholder: '5m' },
    { name: 'spreadBy', label: 'Spread by agent label', hint: 'Such as zone' },
  ],
  Retries: [
    {
      name: 'retry.maxAttempts',
      label: 'Attempts',
      kind: 'number',
      placeholder: 'no retry',
      hint: 'With the first',
    },
    {
      name: 'retry.backoff',
      label: 'Pauses',
      options: ['', 'exponential', 'fixed', 'random', 'ladder', 'cron'],
      placeholder: 'default',
    },
    { name: 'retry.delay', label: 'First pause', hint: 'Such as 30s' },
    { name: 'retry.factor', label: 'Each pause grows by', kind: 'number', hint: 'For exponential' },
    { name: 'retry.maxDelay', label: 'Longest pause', hint: 'For exponential and random' },
    { name: 'retry.delays', label: 'List of pauses', kind: 'list', hint: 'For ladder, such as 1m, 10m, 1h' },
    { name: 'retry.cron', label: 'Times of retries', hint: 'For cron' },
    { name: 'retry.deadline', label: 'Give up after', placeholder: 'no limit' },
    { name: 'retry.exceptExitCodes', label: 'Never after exit codes', kind: 'numbers' },
  ],
  Resources: [
    { name: 'shardingTotalCount', label: 'Shards', kind: 'number', placeholder: '1' },
    { name: 'cpuCount', label: 'CPU for each', kind: 'number', placeholder: '0.1' },
    { name: 'cpuLimit', label: 'Hard cap on CPU', kind: 'number', placeholder: 'none' },
    { name: 'memoryMB', label: 'Memory for each, in MiB', kind: 'number', placeholder: '256' },
    { name: 'shardingItemParameters', label: 'Shard parameters', hint: 'Such as 0=east,1=west' },
    { name: 'failover', label: "Run a lost agent's shards again", kind: 'flag' },
    { name: 'autoSize', label: 'Size it by what it uses', kind: 'switch' },
    { name: 'priority', label: 'Priority', kind: 'number', placeholder: '0' },
    { name: 'preemptible', label: 'Give way to more important work', kind: 'flag' },
    {
      name: 'uses',
      label: 'Resources and devices',
      kind: 'amounts',
      hint: 'name=amount on each line, such as gpu=1',
    },
    { name: 'constraints', label: 'Agent labels', kind: 'pairs', hint: 'label=value on each line' },
  ],
  Environment: [
    { name: 'env', label: 'Variables', kind: 'pairs', hint: 'NAME=value on each line' },
    { name: 'secrets', label: 'Secrets', kind: 'pairs', hint: 'NAME=stored-secret on each line' },
  ],
  Isolation: [
    { name: 'user', label: 'Run as user', placeholder: 'default' },
    { name: 'imagePullSecret', label: "Secret with the registry's login", placeholder: 'none' },
    { name: 'network', label: 'Network', options: ['', 'none'], placeholder: "the agent's" },
    { name: 'sandbox', label: 'Run it in a sandbox', kind: 'flag' },
    {
      name: 'mounts',
      label: 'Mounts',
      kind: 'lines',
      hint: '/source:/target or /source:/target:ro on each line',
    },
  ],
});

/** What was set, without what the scheduler adds or what says nothing. @param {Job} job @returns {Fields} */
export function definitionOf(job) {
  const added = ['uid', 'revision', 'nextFireAt', 'status', 'disabled'];
  const says = (/** @type {unknown} */ value) => value !== false && JSON.stringify(value) !== '{}';
  // These turn something on even when they are empty.
  const switches = ['approval', 'autoSize', 'update'];
  return Object.fromEntries(
    Object.entries(job).filter(
      ([name, value]) => !added.includes(name) && (says(value) || switches.includes(name)),
    ),
  );
}

/** @param {Fields} definition */
function spread(definition) {
  const partsOf = (/** @type {[string, any]} */ [name, value]) =>
    NESTED.includes(name)
      ? Object.entries(value).map(([part, own]) => [`${name}.${part}`, own])
      : [[name, value]];
  // Without a part, the form would drop it.
  const update = definition.update && { update: { maxUnavailable: 1, ...definition.update } };
  return Object.fromEntries(Object.entries({ ...definition, ...update }).flatMap(partsOf));
}

/** @param {Fields} values @returns {Fields} */
function gather(values) {
  /** @type {Fields} */
  const job = {};
  for (const [name, value] of Object.entries(values)) {
    const [outer, part] = name.split('.');
    if (!part || !NESTED.includes(outer)) job[name] = value;
    else if (value !== undefined) job[outer] = { ...job[outer], [part]: value };
  }
  return job;
}

/** @param {Route} route @returns {Promise<Shown>} */
export async function jobEditorPage({ name }) {
  if (!mayWrite()) throw new Refusal(403, 'Only an admin may change a job');
  /** @type {[Job | null, Page<Fields>, Page<Fields>]} */
  const [job, apps, calendars] = await Promise.all([
    name ? get(['jobs', name]) : null,
    get('apps', { limit: 1000 }),
    get('calendars', { limit: 1000 }),
  ]);
  const sections = sectionsOf(
    !job,
    apps.items.map((app) => app.appName),
    calendars.items.map((calendar) => calendar.name),
  );
  const submit = async (/** @type {Fields} */ values) => {
    const stored = await send(
      'PUT',
      ['jobs', values.jobName],
      { ...gather(values), uid: job?.uid },
      job ? { 'If-Match': `"${job.revision}"` } : { 'If-None-Match': '*' },
    ).catch((error) => {
      const isStale = job && error.status === 412;
      throw isStale
        ? new Error(
            'The job has changed since this form was opened. Reload the page to see how; your typing is kept.',
          )
        : error;
    });
    notifyOfWarnings(stored);
    go(['jobs', values.jobName]);
  };
  const arrange = (/** @type {(name: string) => View} */ control) =>
    Object.entries(sections).map(([title, fields]) =>
      h(
        'fieldset',
        {},
        h('legend', {}, title),
        h(
          'div.fields',
          {},
          fields.map(({ name }) => control(name)),
        ),
        title === 'When' && h('schedule-preview'),
      ),
    );
  const editor = form({
    fields: Object.values(sections).flat(),
    values: job ? spread(definitionOf(job)) : {},
    draft: `job/${name}`,
    takesMore: true,
    arrange,
    verb: job ? 'Save' : 'Create job',
    submit,
    cancel: () => go(job ? ['jobs', name] : 'jobs'),
  });
  const title = job ? `Edit ${name}` : 'New job';
  // It keeps the revision that it began with, so that saving it cannot undo another's change.
  return {
    title,
    isFixed: true,
    view: h(
      'div.narrow',
      {},
      heading(title, null, h('a', { href: href('jobs') }, 'Jobs')),
      job &&
        isService(job) &&
        !job.update &&
        !job.disabled &&
        h(
          'p.banner.warn',
          {},
          'Saving a change stops all replicas of this service at once. To avoid that, fill in "Replicas to replace at a time".',
        ),
      card(null, editor),
    ),
  };
}

/** Asks the scheduler for the next times of the schedule that its form holds. */
class SchedulePreview extends HTMLElement {
  #asked = '';
  #content = document.createElement('div');

  connectedCallback() {
    const form = this.closest('form');
    if (!form) return;
    let typing = 0;
    this.ariaLive = 'polite';
    this.append(this.#content);
    form.addEventListener('input', () => {
      clearTimeout(typing);
      typing = setTimeout(() => this.#update(form), 200);
    });
    this.#update(form);
  }

  /** @param {HTMLFormElement} form */
  async #update(form) {
    const query = scheduleIn(form);
    const asked = JSON.stringify(query);
    if (asked === this.#asked) return;
    this.#asked = asked;
    const view =
      query.cron || query.every
        ? await get('schedule-preview', query).then(nextTimes, (error) =>
            h('p.problem', {}, messageOf(error)),
          )
        : faint('Without a schedule it runs when it is triggered, or all the time if it is a daemon.');
    if (asked === this.#asked) render(this.#content, view);
  }
}

customElements.define('schedule-preview', SchedulePreview);

/** @param {HTMLFormElement} form @returns {Query} */
function scheduleIn(form) {
  const { cron, every, timeZone, calendar, onHoliday, others } = /** @type {Record<string, string>} */ (
    Object.fromEntries(new FormData(form))
  );
  try {
    const { dst, startAt, endAt, excludeDates } = readOthers(others);
    return { cron, every, timeZone, calendar, onHoliday, dst, startAt, endAt, excludeDates };
  } catch {
    return { cron, every, timeZone, calendar, onHoliday };
  }
}

/** @param {{timeZone: string, items: {at: string, local: string, moved?: boolean}[]}} preview */
function nextTimes({ timeZone, items }) {
  const lines = items.map(({ at, local, moved }) =>
    h('li', {}, h('code', {}, local), ' ', faint([ago(at), moved && ', moved for a holiday'])),
  );
  return [
    h('p', {}, items.length > 0 ? `Next times in ${timeZone}` : 'It has no further times.'),
    h('ol', {}, lines),
  ];
}
