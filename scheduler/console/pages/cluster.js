import { get, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { action } from '../parts/dialogs.js';
import { badge, card, facts, heading, table } from '../parts/widgets.js';

/** @returns {Promise<Shown>} */
export async function clusterPage() {
  const { role, leader, epoch, schedulers, problem, paused } = await get('cluster');
  // Only the leader tells of a pause here, so a standby's console asks what the leader answers.
  const held = role === 'leader' && !paused ? null : await get('overview').then(heldConcern, () => null);
  /** @type {Column<string>[]} */
  const columns = [
    ['Scheduler', (url) => h('code', {}, url)],
    [
      'Role',
      (url) =>
        url === leader && problem
          ? badge('lost', 'not answering')
          : badge(url === leader ? 'leader' : 'standby'),
    ],
  ];
  const view = [
    heading('Cluster', held && action('Resume', () => send('POST', 'cluster/resume'), 'primary')),
    held && h('p.banner.warn', {}, held.message),
    (problem || !leader) && h('p.banner.bad', {}, problem ?? 'There is no leader now.'),
    card('Schedulers', table(columns, schedulers, 'No scheduler is known.')),
    card(
      null,
      facts([
        ['Answered by', `the ${role}`],
        ['Epoch', epoch],
        ['API', h('code', {}, '/api/v1/openapi.json')],
      ]),
    ),
  ];
  return { title: 'Cluster', view };
}

/** @param {{attention: Concern[]}} overview */
const heldConcern = ({ attention }) => attention.find(({ kind }) => kind === 'held');
