import { href } from '../lib/address.js';
import { send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, memory } from '../lib/format.js';
import { seesAllGroups } from '../lib/session.js';
import { definitionsPage } from '../parts/definitions.js';
import { action } from '../parts/dialogs.js';
import { badge, faint } from '../parts/widgets.js';

/** @param {string} url */
const source = (url) => (url.startsWith('artifact:') ? [faint('uploaded '), url.split('/').at(-1)] : url);

export const appsPage = () =>
  definitionsPage({
    title: 'Apps',
    noun: 'app',
    purpose:
      'An app is an archive that agents download for its jobs; "belfry deploy DIR" makes one of a folder.',
    onDelete: 'This is refused while a job uses it.',
    mayChange: (app) => seesAllGroups() || Boolean(app.group),
    defaults: { appCacheEnable: true },
    notEdited: ['disabled'],
    fields: [
      { name: 'appName', label: 'Name' },
      { name: 'bootstrapScript', label: 'Script', hint: 'What a job without a command runs' },
      {
        name: 'appURL',
        label: 'URL',
        required: true,
        wide: true,
        hint: 'http, https, ftp or file; saving makes agents download it anew',
      },
      { name: 'group', label: 'Group', placeholder: seesAllGroups() ? 'none: for every group' : 'yours' },
      { name: 'setup', label: 'Setup', kind: 'command', hint: 'Runs once for each version on each agent' },
      { name: 'sha256', label: 'SHA-256', wide: true, placeholder: 'not checked' },
      { name: 'cpuCount', label: 'CPU on each agent', kind: 'number', placeholder: '1' },
      { name: 'memoryMB', label: 'Memory for each shard, in MiB', kind: 'number', placeholder: '128' },
      {
        name: 'eventTraceSamplingCount',
        label: 'Trace one fire in',
        kind: 'number',
        placeholder: 'every fire',
      },
      { name: 'appCacheEnable', label: 'Keep it between runs', kind: 'flag' },
    ],
    columns: [
      ['Group', (app) => app.group],
      ['Source', (app) => source(app.appURL), 'prose'],
      ['Script', (app) => app.bootstrapScript && h('code', {}, app.bootstrapScript)],
      ['CPU', (app) => count(app.cpuCount), 'number'],
      ['Memory', (app) => memory(app.memoryMB), 'number'],
      [
        'Used by',
        (app) => [
          h('a', { href: href('jobs', { app: app.appName }) }, 'Jobs'),
          ' ',
          app.disabled && badge('disabled'),
        ],
        'whole',
      ],
    ],
    moreActions: (app) =>
      action(app.disabled ? 'Enable' : 'Disable', () =>
        send('POST', ['apps', app.appName, app.disabled ? 'enable' : 'disable']),
      ),
  });
