import { go, href, hrefWith } from '../lib/address.js';
import { get, now, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, duration, memory, pairs, words } from '../lib/format.js';
import { graveRunAction, runAction } from '../parts/dialogs.js';
import { filesCard } from '../parts/files.js';
import { logView } from '../parts/log.js';
import { taskTreeCard, workflowCard } from '../parts/relations.js';
import { approvalActions, repeatOnce } from '../parts/run-actions.js';
import { lateness, runBadge } from '../parts/run-table.js';
import { time, timeAndAgo, took } from '../parts/time.js';
import {
  agentLink,
  badge,
  card,
  facts,
  faint,
  heading,
  jobLink,
  json,
  pageOf,
  pager,
  runLink,
  table,
  toneOf,
} from '../parts/widgets.js';

const SHARDS_ON_A_PAGE = 10;
const URGENCY = ['failed', 'running', 'pending', 'blocked', 'cancelled', 'succeeded', 'kept', 'skipped'];

/** @param {Route} route @returns {Promise<Shown>} */
export async function runPage({ name: id, query }) {
  /** @type {Run} */
  const run = await get(['runs', id]);
  // A retry runs only the shards that failed, and has the results of the others.
  for (const shard of run.shards) {
    if (run.retryOf && shard.state === 'skipped') shard.state = 'kept';
  }
  const [repeat, ...relations] = await Promise.all([
    latestRepeatOf(run),
    workflowCard(run.jobName, run.scheduledAt, 'runs'),
    taskTreeCard(run),
  ]);
  const byUrgency = run.shards.toSorted(
    (one, other) => URGENCY.indexOf(one.state) - URGENCY.indexOf(other.state),
  );
  const shard =
    run.shards[Number(query.shard)] ??
    run.shards.find(({ state }) => state === 'failed') ??
    run.shards.find(({ state }) => !['kept', 'skipped'].includes(state));
  const attempt =
    shard?.attempts.find(({ number }) => number === Number(query.attempt)) ?? shard?.attempts.at(-1);
  const tone = run.state === 'skipped' ? 'warn' : toneOf(run.state);
  const view = [
    heading([jobLink(run.jobName), ' ', runBadge(run)], actions(run, repeat, Boolean(relations[0])), [
      h('a', { href: href('runs') }, 'Runs'),
      ' / ',
      h('code', {}, id),
    ]),
    run.reason &&
      h('p.banner', { class: tone }, h('strong', {}, `${words(run.reason.code)}: `), run.reason.message),
    repeat &&
      h(
        'p.banner',
        { class: toneOf(repeat.state) },
        'This run was repeated as ',
        runLink(repeat.id),
        ' ',
        runBadge(repeat),
      ),
    shard && attempt && logCard(run, shard, attempt),
    run.shards.length > 1 && shardsCard(run.shards.length > SHARDS_ON_A_PAGE ? byUrgency : run.shards, shard),
    shard && filesCard(run, shard, `Files${whose(run, shard)}`),
    shard && attemptsCard(run, shard, attempt),
    card(null, h('div.halves', {}, timing(run), origin(run))),
    ...relations,
  ];
  return { title: `${run.jobName} ${run.state}`, view };
}

/** The last in the chain of its retries and restarts, which all have its time. @param {Run} run */
async function latestRepeatOf({ id, jobName, scheduledAt, endedAt }) {
  if (!endedAt) return undefined;
  /** @type {Page<Run>} */
  const { items } = await get('runs', { job: jobName, from: scheduledAt, to: scheduledAt, limit: 1000 });
  const repeatOf = (/** @type {string} */ earlier) => items.find(({ retryOf }) => retryOf === earlier);
  let latest;
  for (let next = repeatOf(id); next; next = repeatOf(next.id)) latest = next;
  return latest;
}

/** @param {Run} run @param {Run | undefined} repeat @param {boolean} isInWorkflow */
function actions({ id, state, reason, scheduledAt, shards }, repeat, isInWorkflow) {
  if (repeat) return h('a.button', { href: href(['runs', repeat.id]) }, 'Open the latest run');
  const post = (/** @type {string} */ verb) => send('POST', ['runs', id, verb]);
  const redo = async (/** @type {'retry' | 'restart'} */ verb, body = {}) =>
    go(['runs', (await repeatOnce(id, verb, body)).id]);
  const isOver = !['pending', 'running', 'blocked'].includes(state);
  const rests = (/** @type {Shard} */ { state, attempts }) =>
    state === 'blocked' || (state === 'pending' && attempts.length > 0);
  const sleeps = Date.parse(scheduledAt) > now() || shards.some(rests);
  return [
    !isOver && reason?.code === 'approval' && approvalActions(id),
    !isOver && sleeps && runAction('Wake now', () => post('wake')),
    !isOver &&
      graveRunAction(
        'Cancel run',
        'Cancel this run?',
        'Its processes are stopped, and so are its children.',
        () => post('cancel'),
      ),
    ['failed', 'cancelled'].includes(state) && runAction('Retry', () => redo('retry'), 'primary'),
    isOver &&
      state !== 'skipped' && [
        runAction('Run again', () => redo('restart')),
        isInWorkflow && runAction('Rerun with later steps', () => redo('restart', { downstream: true })),
      ],
  ];
}

/** @param {Run} run */
function timing(run) {
  const late = lateness(run);
  return facts([
    ['Scheduled for', timeAndAgo(run.scheduledAt)],
    ['Started', run.startedAt && [time(run.startedAt), late && faint(` (${late} late)`)]],
    ['Should start', !run.startedAt && timeAndAgo(run.expectedStartAt)],
    ['Should end', timeAndAgo(run.expectedEndAt)],
    ['Ended', run.endedAt && [time(run.endedAt), run.startedAt && faint([' (took ', took(run), ')'])]],
  ]);
}

/** @param {Run} run */
function origin(run) {
  const alike = (/** @type {string} */ field) =>
    run[field] && h('a', { href: href('runs', { [field]: run[field] }) }, run[field]);
  return facts([
    ['Trigger', [words(run.trigger), run.submittedBy && `, by ${run.submittedBy}`]],
    ['Parameter', run.parameter && h('code', {}, run.parameter)],
    ['Parameters', pairs(run.parameters ?? {})],
    [
      'Approved',
      run.approval?.approvedBy && [`by ${run.approval.approvedBy}, `, time(run.approval.approvedAt)],
    ],
    ['Arguments', run.arguments?.length > 0 && h('code', {}, run.arguments.join(' '))],
    ['Image', run.imageDigest && h('code', {}, run.imageDigest)],
    ['Repeats', run.retryOf && runLink(run.retryOf)],
    ['Parent', run.trigger === 'parent' ? runLink(run.parentId) : alike('parentId')],
    ['Group', alike('group')],
    ['Tenant', alike('tenant')],
    ['Correlation id', alike('correlationId')],
    ['External id', alike('externalId')],
    ['Labels', pairs(run.labels)],
  ]);
}

/** @param {Attempt | undefined} attempt */
function progressOf(attempt) {
  const { percent, text } = attempt?.progress ?? {};
  const bar = typeof percent === 'number' && [
    h('progress', { max: 100, value: percent }),
    `${count(percent)}% `,
  ];
  return attempt?.progress && h('span.load', {}, bar, text);
}

/** @param {Shard[]} shards @param {Shard | undefined} chosen */
function shardsCard(shards, chosen) {
  const page = pageOf(shards, SHARDS_ON_A_PAGE);
  const cursor = shards.indexOf(page.items[0]) || null;
  const link = (/** @type {Shard} */ { item }) =>
    h(
      'a',
      {
        href: hrefWith({ shard: item, attempt: null, cursor }),
        'aria-current': item === chosen?.item && 'true',
      },
      `Shard ${item}`,
    );
  /** @type {Column<Shard>[]} */
  const columns = [
    ['Shard', link, 'whole'],
    ['State', (shard) => badge(shard.state)],
    ['Agent', (shard) => shard.attempts.at(-1)?.agent],
    ['Attempts', (shard) => shard.attempts.at(-1)?.number ?? 0, 'number'],
    ['Took', (shard) => shard.attempts.slice(-1).map(took), 'number'],
    ['Progress', (shard) => progressOf(shard.attempts.at(-1))],
    ['Why', (shard) => shard.reason?.message, 'prose'],
  ];
  const totals = URGENCY.map((state) => {
    const number = shards.filter((shard) => shard.state === state).length;
    return number > 0 && badge(state, `${count(number)} ${state}`);
  });
  return card(
    'Shards',
    [table(columns, page.items, 'There are no more shards.'), pager(page)],
    h('span.badges', {}, totals),
  );
}

/** @param {Run} run @param {Shard} shard */
const whose = (run, shard) => (run.shards.length > 1 ? ` of shard ${shard.item}` : '');

/** @param {Run} run @param {Shard} shard @param {Attempt | undefined} attempt */
function attemptsCard(run, shard, attempt) {
  const link = (/** @type {Attempt} */ { number }) =>
    h(
      'a',
      {
        href: hrefWith({ shard: shard.item, attempt: number }),
        'aria-current': number === attempt?.number && 'true',
      },
      `Attempt ${number}`,
    );
  /** @type {Column<Attempt>[]} */
  const columns = [
    ['Attempt', link, 'whole'],
    ['State', ({ state }) => badge(state)],
    ['Agent', ({ agent, usage }) => (usage ? agentLink(agent) : agent)],
    ['Started', ({ startedAt }) => time(startedAt)],
    ['Took', took, 'number'],
    ['CPU time', ({ usage }) => usage && duration(Math.round(usage.cpuSeconds * 1000)), 'number'],
    ['Peak memory', ({ usage }) => usage && memory(usage.peakMemoryMB), 'number'],
    ['Progress', progressOf],
    [
      'Result',
      ({ reason, error, message }) =>
        [reason?.message, error, message].map((text) => text && h('div', {}, text)),
      'prose',
    ],
  ];
  const saved = facts([
    ['Wakes', timeAndAgo(shard.wakeAt)],
    ['Output', (shard.output ?? null) !== null && json(shard.output)],
    ['Saved state', (shard.savedState ?? null) !== null && json(shard.savedState)],
  ]);
  const earlier = href(['runs', run.retryOf ?? ''], { shard: shard.item });
  const none =
    shard.state === 'kept'
      ? [
          'It did not need to run again. Its attempts are in ',
          h('a', { href: earlier }, 'the earlier run'),
          '.',
        ]
      : (shard.reason?.message ?? 'It has had no attempt.');
  return card(`Attempts${whose(run, shard)}`, [table(columns, shard.attempts.toReversed(), none), saved]);
}

/** @param {Run} run @param {Shard} shard @param {Attempt} attempt */
function logCard(run, shard, attempt) {
  const title = [`Log${whose(run, shard)}`, attempt.number > 1 && faint(`, attempt ${attempt.number}`)];
  return card(title, logView(run.id, shard.item, attempt));
}
