import { get, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { words } from '../lib/format.js';

import { definitionsPage } from '../parts/definitions.js';
import { action, notify } from '../parts/dialogs.js';
import { time } from '../parts/time.js';
import { badge, card, faint, jobLink, runLink, table } from '../parts/widgets.js';

/** @param {Fields} rule */
function conditions(rule) {
  const limits = ['waitingFor', 'runningFor', 'backlog', 'deadLetters'].filter(
    (name) => (rule[name] ?? null) !== null,
  );
  return [...(rule.on ?? []).map(words), ...limits.map((name) => `${words(name)} over ${rule[name]}`)].join(
    ', ',
  );
}

/** @type {import('../parts/definitions.js').Kind} */
const RULES = {
  title: 'Alerts',
  noun: 'alert',
  purpose: 'An alert sends mail or a chat message when runs fail, are missed or wait.',
  onDelete: 'Its messages that have not gone out are dropped.',
  defaults: { on: ['failed', 'missed'] },
  fields: [
    { name: 'name', label: 'Name' },
    { name: 'type', label: 'Sent by', options: ['WEBHOOK', 'EMAIL', 'WECHAT', 'DINGTALK', 'LARK'] },
    {
      name: 'props',
      label: 'Its settings',
      kind: 'pairs',
      placeholder: 'webhook.url=https://…',
      hint: 'name=value on each line',
    },
    {
      name: 'on',
      label: 'On',
      kind: 'list',
      wide: true,
      hint: 'Any of failed, missed, skipped, succeeded, atRisk, late and, for all jobs only, agentLost',
    },
    { name: 'waitingFor', label: 'A run waits for', placeholder: 'no limit' },
    { name: 'runningFor', label: 'A run lasts for', placeholder: 'no limit' },
    { name: 'backlog', label: 'More runs wait than', kind: 'number', placeholder: 'no limit' },
    { name: 'deadLetters', label: 'More dead letters than', kind: 'number', placeholder: 'no limit' },
    { name: 'job', label: 'Only for the job', placeholder: 'any' },
    { name: 'group', label: 'Only for the group', placeholder: 'any' },
  ],
  columns: [
    ['Sent by', (rule) => rule.type],
    ['When', conditions, 'prose'],
    ['For', ({ job, group }) => (job ? jobLink(job) : group ? `group ${group}` : faint('all jobs'))],
  ],
  moreActions: ({ name }) =>
    action('Test', () =>
      send('POST', ['alerts', name, 'test']).then(() => notify('A test message is on its way.')),
    ),
};

/** @type {Column<Fields>[]} */
const MESSAGES = [
  ['Raised', ({ runId, raisedAt }) => (runId ? runLink(runId, time(raisedAt)) : time(raisedAt))],
  ['From', ({ rule, jobName }) => rule ?? jobLink(jobName)],
  ['State', ({ state }) => badge(state)],
  ['Message', ({ message, lastError }) => [message, lastError && h('div.problem', {}, lastError)], 'prose'],
];

/** @returns {Promise<Shown>} */
export async function alertsPage() {
  const [rules, messages] = await Promise.all([definitionsPage(RULES), get('notifications', { limit: 50 })]);
  const sent = card('Latest messages', table(MESSAGES, messages.items, 'Nothing has been sent.'));
  return { title: 'Alerts', view: [rules.view, sent] };
}
