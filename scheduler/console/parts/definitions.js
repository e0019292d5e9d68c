// A list of named definitions, each of which is edited in a dialog.

import { currentRoute } from '../lib/address.js';
import { getAll, getIfAny, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { action, ask, graveAction, notifyOfWarnings } from './dialogs.js';
import { card, heading, pageOf, pager, searchBox, table } from './widgets.js';

/**
 * @typedef {object} Kind
 * @property {string} title In lower case it is the API's path.
 * @property {string} noun
 * @property {string} purpose Shown while there are none.
 * @property {string} onDelete What follows from deleting one.
 * @property {Field[]} fields The first is the name.
 * @property {Column<Fields>[]} columns
 * @property {string[]} [notEdited] Fields that the scheduler adds, or keeps when they are left out.
 * @property {boolean} [locked] Whether the caller may only read these.
 * @property {(item: Fields) => boolean} [mayChange] Whether it may change this one.
 * @property {Fields} [defaults]
 * @property {(values: Fields) => Fields} [complete] For a field whose empty control is not the API's default.
 * @property {View} [otherWayToAdd] A button beside the one for a new one.
 * @property {(item: Fields) => View} [moreActions]
 * @property {(saved: Fields) => void} [onSaved]
 */

/** @param {Kind} kind @returns {Promise<Shown>} */
export async function definitionsPage(kind) {
  const { title, noun, fields, locked } = kind;
  const [path, key] = [title.toLowerCase(), fields[0].name];
  const search = currentRoute().query.search?.toLowerCase() ?? '';
  const all = await getAll(path);
  const page = pageOf(all.filter((item) => item[key].toLowerCase().includes(search)));
  const buttons = (/** @type {Fields} */ item) =>
    h(
      'div.actions',
      { key: item[key] },
      kind.moreActions?.(item),
      action('Edit', () => edit(kind, item)),
      graveAction('Delete', `Delete ${item[key]}?`, kind.onDelete, () => send('DELETE', [path, item[key]])),
    );
  /** @type {Column<Fields>[]} */
  const columns = [
    ['Name', (item) => h('strong', {}, item[key])],
    ...kind.columns,
    ['', (item) => !locked && (kind.mayChange?.(item) ?? true) && buttons(item)],
  ];
  const view = [
    heading(title, !locked && [kind.otherWayToAdd, action(`New ${noun}`, () => edit(kind), 'primary')]),
    all.length > 0 && h('div.toolbar', {}, searchBox('search', 'Search by name')),
    card(null, [
      table(
        columns,
        page.items,
        all.length > 0 ? `No ${noun} matches.` : `There are no ${path} yet. ${kind.purpose}`,
      ),
      pager(page),
    ]),
  ];
  return { title, view };
}

/** @param {Kind} kind @param {Fields} [stored] */
function edit(
  { title, noun, fields: [nameField, ...others], notEdited = [], defaults, complete, onSaved },
  stored,
) {
  const edited = (/** @type {Fields | undefined} */ all) =>
    Object.fromEntries(Object.entries(all ?? {}).filter(([name]) => !notEdited.includes(name)));
  const submit = async (/** @type {Fields} */ values) => {
    const path = [title.toLowerCase(), values[nameField.name]];
    const current = await getIfAny(path);
    if (current && !stored) throw new Error(`${nameField.name}: is taken by another ${noun}`);
    // A secret's value is never shown, so only its time tells of a change.
    const version = (/** @type {Fields | undefined} */ all) =>
      JSON.stringify([edited(all), all?.updatedAt, all?.createdAt]);
    if (stored && version(current) !== version(stored)) {
      throw new Error(`The ${noun} has changed since this form was opened. Close it, and open it again.`);
    }
    const saved = await send('PUT', path, complete?.(values) ?? values);
    notifyOfWarnings(saved);
    onSaved?.(saved);
  };
  ask(stored ? `Edit ${noun} ${stored[nameField.name]}` : `New ${noun}`, {
    fields: [{ ...nameField, required: true, fixed: Boolean(stored) }, ...others],
    values: edited(stored ?? defaults),
    verb: stored ? 'Save' : `Create ${noun}`,
    submit,
  });
}
