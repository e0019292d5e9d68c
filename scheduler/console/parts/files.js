// The files that a shard has left for later steps.

import { download, messageOf, withQuery } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, memory, plural } from '../lib/format.js';
import { notify } from './dialogs.js';
import { card, faint, table } from './widgets.js';

/** @param {number} bytes */
const size = (bytes) => (bytes < 2 ** 20 ? `${count(bytes)} B` : memory(bytes / 2 ** 20));

/** @param {Run} run @param {Shard} shard @param {string} title */
export function filesCard({ id, jobName }, { item, files }, title) {
  if (!files) return null;
  const save = async (/** @type {string | undefined} */ name) =>
    download(
      `v1/${withQuery(['runs', id, 'files'], { shard: item, name })}`,
      name?.split('/').at(-1) ?? `${jobName}-${item}.tar`,
    );
  const button = (/** @type {string} */ label, /** @type {string | undefined} */ name) =>
    h('button', { onclick: () => save(name).catch((error) => notify(messageOf(error), 'bad')) }, label);
  /** @type {Column<Fields>[]} */
  const columns = [
    ['File', ({ name }) => h('code', {}, name)],
    ['Size', ({ bytes }) => size(bytes), 'number'],
    ['', ({ name }) => button('Download', name), 'number'],
  ];
  const rest = files.count - files.items.length;
  return card(
    title,
    [
      table(columns, files.items, null),
      rest > 0 && h('p', {}, faint(`The archive has ${plural(rest, 'more file')}.`)),
    ],
    button(`Download all (${size(files.bytes)})`, undefined),
  );
}
