import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';
import { seesAllGroups } from '../lib/session.js';
import { definitionsPage } from '../parts/definitions.js';
import { faint, jobLink, load, runLink } from '../parts/widgets.js';

const HOLDERS_SHOWN = 10;

/** @param {Fields} resource */
function holdersOf({ holders, used }) {
  /** @type {Fields[]} */
  const shown = holders.slice(0, HOLDERS_SHOWN);
  const rest = shown.reduce((left, { amount }) => left - amount, used);
  const lines = shown.map(({ jobName, runId, shard, agent, amount }) =>
    h(
      'div',
      {},
      runId ? runLink(runId, jobName) : jobLink(jobName),
      faint(` shard ${shard} on ${agent}${amount > 1 ? `, ${amount} of them` : ''}`),
    ),
  );
  return [lines, rest > 0 && faint(`${count(rest)} held by other work`)];
}

export const resourcesPage = () =>
  definitionsPage({
    title: 'Resources',
    noun: 'resource',
    purpose: 'Add one to count licences or connections across the cluster, or with a count of 1 as a lock.',
    onDelete: 'It can be deleted only if no job uses it.',
    locked: !seesAllGroups(),
    notEdited: ['used', 'holders'],
    fields: [
      { name: 'name', label: 'Name' },
      { name: 'count', label: 'Count', kind: 'number', required: true, hint: "Jobs ask for it in 'uses'" },
    ],
    columns: [
      ['In use', (resource) => load(resource.used, resource.count, count)],
      ['Held by', holdersOf, 'prose'],
    ],
  });
