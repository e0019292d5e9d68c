import { definitionsPage } from '../parts/definitions.js';
import { timeAndAgo } from '../parts/time.js';
import { faint } from '../parts/widgets.js';

export const secretsPage = () =>
  definitionsPage({
    title: 'Secrets',
    noun: 'secret',
    purpose: "A secret is given to a job's environment, and is never shown again.",
    onDelete: 'This is refused while a job uses it.',
    notEdited: ['updatedAt'],
    fields: [
      { name: 'name', label: 'Name' },
      {
        name: 'group',
        label: 'Group',
        placeholder: 'none',
        hint: 'Lets admins who are limited to it use the secret',
      },
      {
        name: 'value',
        label: 'Value',
        kind: 'password',
        required: true,
        wide: true,
        hint: 'For several lines, use "belfry secret set"',
      },
    ],
    columns: [
      ['Group', (secret) => secret.group || faint('none')],
      ['Changed', (secret) => timeAndAgo(secret.updatedAt)],
    ],
  });
