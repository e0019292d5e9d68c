// A workflow's steps by date, each with its newest run.

import { href } from '../lib/address.js';
import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { localTime } from '../lib/format.js';
import { ask, confirm, runAction } from '../parts/dialogs.js';
import { approvalActions, askToBackfill, askToCancel, repeatOnce } from '../parts/run-actions.js';
import { badge, card, faint, heading, jobLink, pager, runLink, table } from '../parts/widgets.js';

const TIMES_SHOWN = 31;
/** Each takes a call. */
const STEPS_SHOWN = 30;

/** @typedef {{jobName: string, after: Upstream[]}} Step */
/** @typedef {{id: string, runs: Map<string, Run>}} Row Its id is its time. */

/** @param {Route} route @returns {Promise<Shown>} */
export async function gridPage({ name, query }) {
  /** @type {{jobs: Step[], partial: boolean}} */
  const { jobs, partial } = await get(['jobs', name, 'workflow']);
  const steps = inOrder(jobs).slice(0, STEPS_SHOWN);
  const roots = steps.filter(
    ({ after }) => !after.some(({ job }) => jobs.some((own) => own.jobName === job)),
  );
  const [first, last, ...pages] = await Promise.all([
    get(['jobs', steps[0].jobName]),
    get(['jobs', steps[steps.length - 1].jobName]),
    ...steps.map(({ jobName }) => get('runs', { job: jobName, to: query.cursor, limit: 4 * TIMES_SHOWN })),
  ]);
  const { rows, next } = byTime(pages);
  const show = inZone(first.timeZone);
  /** @type {Column<Row>[]} */
  const columns = [
    [
      `Time${first.timeZone ? ` in ${first.timeZone}` : ''}`,
      ({ id }) => h('time', { title: id }, show(id)),
      'whole',
    ],
    ...steps.map(
      ({ jobName }) =>
        /** @type {Column<Row>} */ ([jobName, ({ runs }) => cell(runs.get(jobName), show), 'whole']),
    ),
    ['', (row) => rerunAll(roots, row, show), 'number'],
  ];
  const actions = [
    (first.cron || first.every) &&
      runAction('Backfill', () => askToBackfill(roots.length > 1 ? last : first)),
    runAction('Cancel runs', () => askToCancel(name, true), 'grave'),
  ];
  const view = [
    heading(['Workflow of ', jobLink(name)], actions, h('a', { href: href('jobs') }, 'Jobs')),
    card(null, [
      h('div.grid', {}, table(columns, rows, 'It has not run yet.')),
      (partial || steps.length < jobs.length) &&
        h('p', {}, faint(`Only ${STEPS_SHOWN} of its steps are shown.`)),
      pager({ items: rows, next }),
    ]),
  ];
  return { title: `Workflow of ${name}`, view };
}

/** Each behind the jobs that it comes after. @param {Step[]} jobs */
function inOrder(jobs) {
  /** @type {Map<string, Step>} */
  const ordered = new Map();
  const add = (/** @type {Step | undefined} */ step) => {
    if (!step || ordered.has(step.jobName)) return;
    for (const { job } of step.after) add(jobs.find(({ jobName }) => jobName === job));
    ordered.set(step.jobName, step);
  };
  jobs.filter(({ after }) => after.length === 0).forEach(add);
  jobs.forEach(add);
  return [...ordered.values()];
}

/** The latest times, down to where a step's page of runs ends. @param {Page<Run>[]} pages */
function byTime(pages) {
  /** @type {Map<string, Row>} */
  const found = new Map();
  for (const run of pages.flatMap(({ items }) => items)) {
    const row = found.get(run.scheduledAt) ?? { id: run.scheduledAt, runs: new Map() };
    if (!row.runs.has(run.jobName)) row.runs.set(run.jobName, run);
    found.set(row.id, row);
  }
  const ends = pages
    .filter(({ next }) => next)
    .map(({ items }) => Date.parse(items.at(-1)?.scheduledAt ?? ''));
  const all = [...found.values()].sort((one, other) => Date.parse(other.id) - Date.parse(one.id));
  const rows = all.filter(({ id }) => ends.every((end) => Date.parse(id) >= end)).slice(0, TIMES_SHOWN);
  const hasMore = rows.length > 0 && (rows.length < all.length || ends.length > 0);
  return { rows, next: hasMore ? new Date(Date.parse(rows[rows.length - 1].id) - 1).toJSON() : null };
}

/** @param {string | undefined} timeZone @returns {(time: string) => string} */
function inZone(timeZone) {
  try {
    const format = new Intl.DateTimeFormat('sv-SE', { timeZone, dateStyle: 'short', timeStyle: 'medium' });
    return (time) => format.format(new Date(time));
  } catch {
    // The browser does not know Java's names for offsets.
    return (time) => `${localTime(time)} here`;
  }
}

/** @param {Run | undefined} run @param {(time: string) => string} show */
function cell(run, show) {
  if (!run) return faint('no run');
  const { id, jobName, state, reason, scheduledAt, endedAt, count } = run;
  const askToRerun = () =>
    ask(`Rerun ${jobName} for ${show(scheduledAt)}?`, {
      intro: 'It reads the newest run of each step before it.',
      fields: [{ name: 'downstream', label: 'Also every later step', kind: 'flag' }],
      values: { downstream: true },
      verb: 'Rerun',
      submit: (choice) => repeatOnce(id, 'restart', choice),
    });
  const label = reason?.code === 'approval' ? 'approval' : state;
  const link = runLink(id, badge(label, count > 1 ? `${label} ×${count}` : undefined));
  return h(
    'span.cell',
    { title: reason?.message },
    link,
    label === 'approval' && approvalActions(id, 'small')[0],
    endedAt && count === 1 && runAction('Rerun', askToRerun, 'small'),
  );
}

/** @param {Step[]} roots @param {Row} row @param {(time: string) => string} show */
function rerunAll(roots, { id, runs }, show) {
  const left = roots
    .flatMap(({ jobName }) => runs.get(jobName) ?? [])
    .filter((run) => run.endedAt && run.count === 1);
  const rerun = async () => {
    // After a failure, pressing again goes on with the rest.
    for (; left.length > 0; left.shift()) await repeatOnce(left[0].id, 'restart', { downstream: true });
  };
  const question = `Rerun all steps for ${show(id)}?`;
  return (
    left.length === roots.length &&
    runAction(
      'Rerun all',
      () =>
        confirm('Rerun all', question, 'They run again in order. Any that are running are stopped.', rerun),
      'small',
    )
  );
}
