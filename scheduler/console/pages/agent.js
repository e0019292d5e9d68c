// One agent, with what it runs and has run.
import { href } from '../lib/address.js';
import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { pairs } from '../lib/format.js';
import { time, took } from '../parts/time.js';
import { badge, card, facts, faint, heading, jobLink, pageOf, pager, table } from '../parts/widgets.js';
import { capabilitiesOf, devicesOf, drainButton, loadOf, stateOf, strandedDaemons } from './agents.js';

/** @type {Column<AgentAttempt>[]} */
const COLUMNS = [
  ['Job', ({ jobName }) => jobLink(jobName)],
  [
    'Run',
    ({ runId, shard, attempt }) =>
      h('a', { href: href(['runs', runId], { shard, attempt: attempt.number }) }, h('code', {}, runId)),
    'whole',
  ],
  ['Shard', ({ shard }) => shard, 'number'],
  ['State', ({ attempt }) => badge(attempt.state)],
  ['Started', ({ attempt }) => time(attempt.startedAt)],
  ['Took', ({ attempt }) => took(attempt), 'number'],
  ['Why', ({ attempt }) => attempt.reason?.message, 'prose'],
];

/** @param {AgentAttempt[]} attempts */
const withIds = (attempts) => attempts.map((own) => ({ ...own, id: own.attempt.fencingToken }));

/** @param {Route} route @returns {Promise<Shown>} */
export async function agentPage({ name }) {
  /** @type {[Fields, AgentWork]} */
  const [agent, work] = await Promise.all([get(['agents', name]), get(['agents', name, 'work'])]);
  const summary = facts([
    ['CPU', loadOf(agent, 'cpuCount')],
    ['Memory', loadOf(agent, 'memoryMB')],
    ['Devices', Object.keys(agent.devices).length > 0 && devicesOf(agent)],
    ['Labels', pairs(agent.labels)],
    ['Only for', agent.reservedFor.join(', ')],
    ['Capabilities', capabilitiesOf(agent)],
    [
      'Isolation',
      agent.isolation && [agent.isolation, agent.isolationNote && faint(` (${agent.isolationNote})`)],
    ],
    ['Daemons with no other agent', strandedDaemons(work)],
  ]);
  const [running, others] = [pageOf(withIds(work.running)), agent.attempts - work.running.length];
  const view = [
    heading([name, ' ', stateOf(agent)], drainButton(agent), h('a', { href: href('agents') }, 'Agents')),
    card(null, summary),
    card(
      'Running',
      [
        table(
          COLUMNS,
          running.items,
          others > 0 ? "It runs only other groups' work." : 'It runs nothing now.',
        ),
        pager(running),
      ],
      others > 0 && faint(`and ${others} more`),
    ),
    card(
      'Ended lately',
      table(COLUMNS, withIds(work.ended), "None of the cluster's latest runs had an attempt here."),
    ),
  ];
  return { title: name, view };
}
