import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { words } from '../lib/format.js';
import { time } from '../parts/time.js';
import {
  card,
  faint,
  filterChips,
  heading,
  jobLink,
  pager,
  runLink,
  searchBox,
  table,
} from '../parts/widgets.js';

const CHANGES_UNFOLDED = 3;

/** @param {Change} change */
function changeLine({ field, from, to }) {
  const value = (/** @type {string} */ tag, /** @type {unknown} */ held) =>
    (held ?? null) !== null && [' ', h(tag, {}, JSON.stringify(held))];
  return h('div', {}, faint(field), value('del', from), value('ins', to));
}

/** @param {Fields} entry */
function changes({ id, changes }) {
  const lines = changes.map(changeLine);
  return lines.length > CHANGES_UNFOLDED
    ? h('details', { key: id }, h('summary', {}, `${lines.length} fields`), lines)
    : lines;
}

/** @type {Column<Fields>[]} */
const COLUMNS = [
  ['When', ({ at }) => time(at)],
  ['Who', ({ actor, actorKind }) => [actorKind === 'token' && faint('token '), actor]],
  ['Did', ({ action }) => words(action), 'whole'],
  [
    'To',
    ({ kind, name }) => [
      faint(`${words(kind)} `),
      kind === 'job' ? jobLink(name) : kind === 'run' ? runLink(name) : name,
    ],
  ],
  ['Changes', changes, 'prose'],
];

/** @param {Route} route @returns {Promise<Shown>} */
export async function auditPage({ query: { actor, kind, name, cursor } }) {
  const page = await get('audit', { actor, kind, name, cursor });
  const view = [
    heading('Audit trail', null),
    h(
      'div.toolbar',
      {},
      searchBox('name', 'What was changed, by its exact name'),
      searchBox('actor', 'Who changed it'),
      filterChips(['kind']),
    ),
    card(null, [table(COLUMNS, page.items, 'No such change is on record.'), pager(page)]),
  ];
  return { title: 'Audit trail', view };
}
