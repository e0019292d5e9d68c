// The list of runs that used up their retries, on the page of runs.
import { get, getAll, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { plural } from '../lib/format.js';
import { runAction, confirm, notify } from '../parts/dialogs.js';
import { runColumns } from '../parts/run-table.js';
import { card, pager, table } from '../parts/widgets.js';

const IDS_IN_A_CALL = 5000;

/** @param {'retry' | 'dismiss'} verb @param {string[]} ids */
async function act(verb, ids) {
  const [done, refused] = /** @type {[unknown[], Fields[]]} */ ([[], []]);
  for (let start = 0; start < ids.length; start += IDS_IN_A_CALL) {
    const answer = await send('POST', `dead-letters/${verb}`, {
      ids: ids.slice(start, start + IDS_IN_A_CALL),
    });
    done.push(...(answer.retried ?? answer.dismissed));
    refused.push(...(answer.refused ?? []));
  }
  if (done.length > 0) notify(`${verb === 'retry' ? 'Retried' : 'Dismissed'} ${plural(done.length, 'run')}.`);
  if (refused.length > 0)
    notify(`Could not retry ${plural(refused.length, 'run')}: ${refused[0].detail}`, 'bad');
}

/**
 * It acts on the very runs that it has counted, and not on one that fails meanwhile.
 * @param {'Retry' | 'Dismiss'} label @param {string} consequence @param {Query} filters
 */
function bulkAction(label, consequence, filters) {
  const open = async () => {
    const ids = (await getAll('dead-letters', filters)).map(({ id }) => id).reverse();
    const question = `${label} ${plural(ids.length, 'dead letter')}?`;
    confirm(`${label} all`, question, consequence, () => act(label === 'Retry' ? 'retry' : 'dismiss', ids));
  };
  return runAction(`${label} all`, open, 'grave');
}

/** @param {Query} filters @param {string} cursor */
export async function deadLetters(filters, cursor) {
  const page = await get('dead-letters', { ...filters, cursor });
  const buttons = (/** @type {Run} */ { id }) =>
    h(
      'div.actions',
      { key: id },
      runAction('Retry', () => act('retry', [id])),
      runAction('Dismiss', () => act('dismiss', [id])),
    );
  const forAll = page.items.length > 0 && [
    bulkAction('Retry', 'Their failed shards run again.', filters),
    bulkAction('Dismiss', 'They leave this list, and stay in the history.', filters),
  ];
  const none = Object.values(filters).some(Boolean)
    ? 'No dead letter matches.'
    : 'There are no dead letters.';
  const rows = table([...runColumns(page.items, true), ['', buttons]], page.items, none);
  return card('Runs that used up their retries', [rows, pager(page)], h('div.actions', {}, forAll));
}
