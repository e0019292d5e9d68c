// Making, repeating and approving runs, from any page that shows them.

import { go } from '../lib/address.js';
import { send, withQuery } from '../lib/api.js';
import { localTime, plural } from '../lib/format.js';
import { ask, graveRunAction, notify, runAction } from './dialogs.js';

const PREFIX = 'parameters.';

/** @type {Field} */
const PARAMETER = {
  name: 'parameter',
  label: 'Parameter',
  hint: "Replaces the job's own for this run",
  wide: true,
};
/** @type {Field} */
const DELAY = { name: 'delay', label: 'Delay', placeholder: 'none', hint: 'Such as 30s or 2h', wide: true };
/** @type {Field[]} */
const RANGE = [
  { name: 'from', label: 'From', required: true, placeholder: 'YYYY-MM-DD' },
  { name: 'to', label: 'To', required: true, placeholder: 'YYYY-MM-DD' },
  { name: 'parallel', label: 'Times at once', kind: 'number', placeholder: "the job's" },
];

/** With one key for a dialog, pressing its button again after a lost answer makes no more runs. */
const newKey = () => `console-${crypto.getRandomValues(new BigUint64Array(1))}`;

/** @param {Error} error */
function explainUsedKey(error) {
  throw error.message.startsWith('idempotencyKey')
    ? new Error('Your first try did make a run. Close this to see it.')
    : error;
}

/** The scheduler turns each text into its type. @param {Fields} declared @returns {Field[]} */
function parameterFields(declared = {}) {
  return Object.entries(declared).map(([name, { type, enum: choices, default: usual, description }]) => {
    const options = (choices ?? (type === 'boolean' ? [true, false] : undefined))?.map(String);
    const form = { date: 'YYYY-MM-DD', integer: 'A whole number' }[String(type)];
    const required = usual === undefined;
    const hint = [description, form, !required && !options && `Default: ${usual}`].filter(Boolean).join('. ');
    const placeholder = options && (required ? 'Choose…' : `Default: ${usual}`);
    return {
      name: PREFIX + name,
      label: name,
      options: options && ['', ...options],
      required,
      hint,
      placeholder,
    };
  });
}

/** @param {Fields} values @returns {Fields} */
function gatherParameters(values) {
  const given = Object.entries(values).filter(([, value]) => value !== undefined);
  const own = given.filter(([name]) => name.startsWith(PREFIX));
  const parameters = Object.fromEntries(own.map(([name, value]) => [name.slice(PREFIX.length), value]));
  return { ...Object.fromEntries(given.filter(([name]) => !name.startsWith(PREFIX))), parameters };
}

/** @param {Job} job */
export function askToRun({ jobName, parameters }) {
  const idempotencyKey = newKey();
  const submit = async (/** @type {Fields} */ values) => {
    const body = { ...gatherParameters(values), idempotencyKey };
    go(['runs', (await send('POST', ['jobs', jobName, 'runs'], body).catch(explainUsedKey)).id]);
  };
  ask(`Run ${jobName}`, {
    fields: parameters ? [...parameterFields(parameters), DELAY] : [PARAMETER, DELAY],
    verb: 'Run',
    submit,
  });
}

/** Says how many runs the range holds before it makes them. @param {Job} job */
export function askToBackfill({ jobName, timeZone, after, parameters }) {
  const post = (/** @type {Fields} */ body) => send('POST', ['jobs', jobName, 'backfill'], body);
  const isStep = Boolean(after?.length);
  const submit = async (/** @type {Fields} */ values) => {
    const [body, idempotencyKey] = [gatherParameters(values), newKey()];
    const { times, jobs } = await post({ ...body, dryRun: true });
    if (times.length === 0) throw new Error('The schedule has no past time in this range.');
    const range = `from ${localTime(times[0])} to ${localTime(times.at(-1))}`;
    ask(`Backfill ${plural(times.length, 'time')}?`, {
      intro: `Each time ${range} gets a run of ${jobs.join(' and ')}, and of any later step.`,
      verb: 'Backfill',
      submit: async () =>
        notify(`Made ${plural((await post({ ...body, idempotencyKey })).items.length, 'run')}.`),
    });
  };
  const [whose, zone] = isStep
    ? ['the jobs that lead to this step', 'their zone']
    : ['the schedule', timeZone];
  ask(`Backfill ${jobName}`, {
    intro: `Runs each past time of ${whose} in this range. Give dates in ${zone}, or times such as 2027-01-31T16:00:00Z.`,
    fields: [...RANGE, ...parameterFields(isStep ? {} : parameters)],
    verb: 'Continue',
    submit,
  });
}

/** @param {string} jobName @param {boolean} isWorkflow */
export function askToCancel(jobName, isWorkflow) {
  const submit = async (/** @type {Fields} */ choice) => {
    let total = 0;
    for (let more = true; more;) {
      const part = await send('POST', ['jobs', jobName, 'cancel'], { ...choice, workflow: isWorkflow });
      [total, more] = [total + part.count, part.more];
    }
    notify(`Cancelled ${plural(total, 'run')}.`);
  };
  ask(`Cancel the unfinished runs of ${isWorkflow ? 'this workflow' : jobName}?`, {
    fields: [
      { name: 'from', label: 'From', placeholder: 'YYYY-MM-DD', hint: 'Empty for no limit' },
      { name: 'to', label: 'To', placeholder: 'YYYY-MM-DD' },
      { name: 'backfill', label: 'Only those of a backfill', kind: 'flag' },
    ],
    verb: 'Cancel runs',
    grave: true,
    submit,
  });
}

/**
 * Once only, so that pressing again after a lost answer cannot do the work twice.
 * @param {string} id @param {'retry' | 'restart'} verb @param {Fields} [body] @returns {Promise<Run>}
 */
export const repeatOnce = (id, verb, body) =>
  send('POST', withQuery(['runs', id, verb], { once: true }), body);

/** @param {string} id */
export const approvalActions = (id, className = 'primary') => [
  runAction(
    'Approve',
    () => send('POST', ['runs', id, 'approve']).then(() => notify('Approved.')),
    className,
  ),
  graveRunAction('Reject', 'Reject this run?', 'It fails, and the steps that need it are skipped.', () =>
    send('POST', ['runs', id, 'reject']),
  ),
];
