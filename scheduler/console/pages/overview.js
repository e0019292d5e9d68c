import { href } from '../lib/address.js';
import { get, getIfAny } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, duration, memory, plural } from '../lib/format.js';
import { mayWrite, seesAllGroups } from '../lib/session.js';
import { chart, legend, roundUp } from '../parts/chart.js';
import { approvalActions } from '../parts/run-actions.js';
import { ago } from '../parts/time.js';
import { agentLink, badge, card, faint, heading, jobLink, runLink, table, tabs } from '../parts/widgets.js';

/** @typedef {import('../parts/chart.js').Series} Series */

const CONCERNS_AT_FIRST = 6;

/** @type {Series[]} */
const RESULTS = [
  ['Succeeded', 'good', (step) => step.succeeded],
  ['Failed', 'bad', (step) => step.failed],
  ['Missed', 'warn', (step) => step.missed],
];
/** @type {Series[]} */
const LATENESS = [
  ['Most', 'pale', (step) => step.maxLatenessMs],
  ['Mean', 'busy', (step) => step.meanLatenessMs],
];

/** @param {Route} route @returns {Promise<Shown>} */
export async function overviewPage({ query }) {
  const statistics = seesAllGroups() ? getIfAny('statistics', { period: query.period }) : null;
  const [overview, history] = await Promise.all([get('overview'), statistics]);
  const { jobs, runs, agents } = overview;
  const troubled = [agents.draining && `${agents.draining} draining`, agents.lost && `${agents.lost} lost`];
  const tiles = [
    tile('Jobs', jobs.total, href('jobs'), jobs.disabled > 0 && `${count(jobs.disabled)} disabled`),
    tile('Running', runs.running, href('runs', { list: 'running' })),
    tile('Waiting', runs.waiting, href('runs', { list: 'ready' })),
    tile('Dead letters', runs.deadLetters, href('runs', { list: 'dead' })),
    tile('Agents', agents.ready, href('agents'), troubled.filter(Boolean).join(', ')),
  ];
  const periods = tabs('period', [
    ['1h', 'Hour'],
    ['6h', '6 hours'],
    ['24h', 'Day'],
    ['7d', 'Week'],
  ]);
  const view = [
    heading('Overview', history && periods),
    h('div.tiles', {}, tiles),
    attention(overview, query.attention === 'all'),
    history && charts(history.items, overview),
    history?.partial &&
      faint(
        'The charts show only what this scheduler saw while it led. Set event_trace_rdb_url for all of it.',
      ),
  ];
  return { title: 'Overview', view };
}

/** @param {string} label @param {number} number @param {string} target @param {View} [note] */
function tile(label, number, target, note) {
  return h(
    'a.card.tile',
    { href: target },
    faint(label),
    h('span', {}, h('strong', {}, count(number)), ' ', faint(note && `· ${note}`)),
  );
}

/** @param {Fields} overview @param {boolean} showsAll */
function attention({ attention, attentionCount, jobs }, showsAll) {
  /** @type {Column<Concern>[]} */
  const columns = [
    ['What', ({ kind }) => badge(kind)],
    ['Where', placeOf],
    ['Why', ({ message }) => message, 'prose'],
    ['When', ({ since }) => ago(since), 'number'],
    [
      '',
      ({ kind, runId }) =>
        runId &&
        h(
          'div.actions',
          { key: runId },
          kind === 'approval' && approvalActions(runId),
          runLink(runId, 'Open the run'),
        ),
      'number',
    ],
  ];
  const listed = showsAll ? attention : attention.slice(0, CONCERNS_AT_FIRST);
  const more =
    listed.length < attention.length
      ? h('a', { href: href('', { attention: 'all' }) }, 'Show more')
      : h('a', { href: href('jobs', { sort: 'state' }) }, 'All jobs by state');
  const aside =
    listed.length < attentionCount &&
    h('span', {}, faint(`${listed.length} of ${count(attentionCount)} `), more);
  const first = [
    'There are no jobs yet. ',
    mayWrite() && h('a', { href: href('new-job') }, 'Create the first'),
  ];
  return card(
    'Needs attention',
    table(columns, listed, jobs.total ? 'Nothing: no job is failing, missing times or kept waiting.' : first),
    aside,
  );
}

/** @param {Concern} concern */
function placeOf({ kind, name }) {
  if (kind === 'held') return h('a', { href: href('cluster') }, 'Cluster');
  if (['history', 'storeFull'].includes(kind) && !name) return 'Storage';
  if (kind === 'agentLost') return agentLink(name);
  return kind === 'deadLetters'
    ? h('a', { href: href('runs', { list: 'dead', job: name }) }, name)
    : jobLink(name);
}

/** @param {Step[]} steps @param {Fields} overview */
function charts(steps, { used, total }) {
  const cpu = chart(steps, [['Peak', 'busy', (step) => step.cpuCount]], {
    show: count,
    scale: (highest) => Math.max(highest, total.cpuCount) || 1,
  });
  const memoryChart = chart(steps, [['Peak', 'busy', (step) => step.memoryMB]], {
    show: memory,
    scale: (highest) => Math.max(highest, total.memoryMB) || 1024,
  });
  return h(
    'div.halves',
    {},
    card('Results', chart(steps, RESULTS, { show: count, stacked: true }), legend(RESULTS)),
    card(
      'Lateness',
      chart(steps, LATENESS, { show: duration, scale: (highest) => roundUp(Math.max(highest, 10)) }),
      legend(LATENESS),
    ),
    card('CPU reserved', cpu, faint(`${count(used.cpuCount)} of ${plural(total.cpuCount, 'core')} now`)),
    card('Memory reserved', memoryChart, faint(`${memory(used.memoryMB)} of ${memory(total.memoryMB)} now`)),
  );
}
