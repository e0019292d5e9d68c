import { getAll, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, memory, pairs } from '../lib/format.js';
import { seesAllGroups } from '../lib/session.js';
import { action, graveAction } from '../parts/dialogs.js';
import { badge, card, faint, heading, load, pageOf, pager, searchBox, table } from '../parts/widgets.js';

/** Capabilities that tell only of the agent's release. */
const EVERYWHERE = ['exitRules', 'httpHeaders', 'setup'];

/** @param {Fields} agent */
function drainButton({ name, state }) {
  const drain = (/** @type {string} */ method) => send(method, ['agents', name, 'drain']);
  const consequence = 'It takes no new work. Its attempts finish, and its daemons move to other agents.';
  const button =
    state === 'draining'
      ? action('End drain', () => drain('DELETE'))
      : graveAction('Drain', `Drain ${name}?`, consequence, () => drain('POST'));
  return seesAllGroups() && h('div.actions', { key: name }, button);
}

/** @type {Column<Fields>[]} */
const COLUMNS = [
  [
    'Agent',
    (agent) => [h('strong', {}, agent.name), h('div.faint', { title: agent.isolationNote }, agent.isolation)],
  ],
  [
    'State',
    ({ state, connected }) => [badge(state), state !== 'lost' && !connected && faint(' not connected')],
  ],
  ['Attempts', (agent) => count(agent.attempts), 'number'],
  ['CPU', ({ total, free }) => load(total.cpuCount - free.cpuCount, total.cpuCount, count)],
  ['Memory', ({ total, free }) => load(total.memoryMB - free.memoryMB, total.memoryMB, memory)],
  [
    'Labels and devices',
    ({ labels, reservedFor, devices, freeDevices }) => [
      pairs(labels),
      Object.entries(devices).map(([name, all]) =>
        h('div', {}, `${name}: ${freeDevices[name] ?? 0} of ${all} free`),
      ),
      reservedFor?.length > 0 && h('div.faint', {}, `Only for ${reservedFor.join(', ')}`),
    ],
    'prose',
  ],
  [
    'Also runs',
    ({ capabilities }) =>
      capabilities.filter((/** @type {string} */ name) => !EVERYWHERE.includes(name)).join(', '),
    'prose',
  ],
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
