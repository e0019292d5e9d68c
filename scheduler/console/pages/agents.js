// The list of agents, and what an agent's own page shares with it.
import { get, getAll, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, memory, pairs, plural } from '../lib/format.js';
import { seesAllGroups } from '../lib/session.js';
import { action, confirm } from '../parts/dialogs.js';
import {
  agentLink,
  badge,
  card,
  faint,
  heading,
  load,
  pageOf,
  pager,
  searchBox,
  table,
} from '../parts/widgets.js';

/** Capabilities that tell only of the agent's release. */
const EVERYWHERE = ['exitRules', 'httpHeaders', 'pipelines', 'setup'];

/** @param {AgentWork} work */
export function strandedDaemons({ stranded, otherStranded }) {
  return [...stranded, ...(otherStranded ? [`${count(otherStranded)} of other groups`] : [])].join(', ');
}

/** @param {Fields} asked @returns {Promise<string[]>} */
async function lateJobs(asked) {
  /** @type {Page<Fields>} */
  const { items } = await send('POST', 'forecast', asked);
  return [...new Set(items.filter(({ late }) => late).map(({ jobName }) => jobName))];
}

/** @param {Fields} agent */
export function drainButton({ name, state, attempts }) {
  const drain = (/** @type {string} */ method) => send(method, ['agents', name, 'drain']);
  const askFirst = async () => {
    const stranded = strandedDaemons(await get(['agents', name, 'work']));
    // A cluster that is too busy to forecast can still be drained.
    const [now, drained] = await Promise.all(
      [{}, { removeAgents: [name] }].map((asked) =>
        lateJobs(asked).catch(() => /** @type {string[]} */ ([])),
      ),
    );
    const late = drained.filter((job) => !now.includes(job)).join(', ');
    const consequence = [
      `It takes no new work. It has ${plural(attempts, 'attempt')}: jobs finish, and daemons move to other agents.`,
      stranded &&
        h(
          'strong.problem',
          { role: 'alert' },
          ` No other agent can take these daemons now, so they will be down: ${stranded}.`,
        ),
      late &&
        h(
          'strong.problem',
          { role: 'alert' },
          ` Once it is drained, these jobs will be late in the next 24 hours: ${late}.`,
        ),
    ];
    confirm('Drain', `Drain ${name}?`, consequence, () => drain('POST'));
  };
  const button =
    state === 'draining' ? action('End drain', () => drain('DELETE')) : action('Drain', askFirst, 'grave');
  return seesAllGroups() && h('div.actions', { key: name }, button);
}

/** @param {Fields} agent */
export const stateOf = ({ state, connected }) => [
  badge(state),
  state !== 'lost' && !connected && faint(' not connected'),
];

/** On Mesos, other frameworks take capacity too. @param {Fields} agent @param {'cpuCount' | 'memoryMB'} amount */
export function loadOf({ state, connected, total, free, used }, amount) {
  const taken = state === 'ready' && connected ? total[amount] - free[amount] : used[amount];
  return load(taken, total[amount], amount === 'cpuCount' ? count : memory);
}

/** @param {Fields} agent */
export function devicesOf({ state, connected, devices, freeDevices }) {
  const isReady = state === 'ready' && connected;
  return Object.entries(devices).map(([name, all]) =>
    h('div', {}, `${name}: ${isReady ? `${freeDevices[name] ?? 0} of ${all} free` : all}`),
  );
}

/** @param {Fields} agent */
export const capabilitiesOf = ({ capabilities }) =>
  capabilities.filter((/** @type {string} */ name) => !EVERYWHERE.includes(name)).join(', ');

/** @type {Column<Fields>[]} */
const COLUMNS = [
  [
    'Agent',
    (agent) => [agentLink(agent.name), h('div.faint', { title: agent.isolationNote }, agent.isolation)],
  ],
  ['State', stateOf],
  ['Attempts', (agent) => count(agent.attempts), 'number'],
  ['CPU', (agent) => loadOf(agent, 'cpuCount')],
  ['Memory', (agent) => loadOf(agent, 'memoryMB')],
  [
    'Labels and devices',
    (agent) => [
      pairs(agent.labels),
      devicesOf(agent),
      agent.reservedFor.length > 0 && h('div.faint', {}, `Only for ${agent.reservedFor.join(', ')}`),
    ],
    'prose',
  ],
  ['Capabilities', capabilitiesOf, 'prose'],
  ['', drainButton],
];

/** @param {Route} route @returns {Promise<Shown>} */
export async function agentsPage({ query: { search = '' } }) {
  const matches = (/** @type {Fields} */ agent) =>
    `${agent.name} ${agent.state} ${pairs(agent.labels)}`.toLowerCase().includes(search.toLowerCase());
  const page = pageOf((await getAll('agents')).filter(matches));
  const view = [
    heading('Agents', null),
    h('div.toolbar', {}, searchBox('search', 'Search by name, state or label')),
    card(null, [
      table(
        COLUMNS,
        page.items,
        search ? 'No agent matches.' : 'No agent has joined. Start one with "belfry agent".',
      ),
      pager(page),
    ]),
  ];
  return { title: 'Agents', view };
}
