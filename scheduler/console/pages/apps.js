import { href } from '../lib/address.js';
import { getAll, getIfAny, request, send, withQuery } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, memory, plural } from '../lib/format.js';
import { seesAllGroups } from '../lib/session.js';
import { definitionsPage } from '../parts/definitions.js';
import { action, ask, confirm, notify } from '../parts/dialogs.js';
import { badge, faint } from '../parts/widgets.js';

/** @param {string} url */
const source = (url) => (url.startsWith('artifact:') ? [faint('uploaded '), url.split('/').at(-1)] : url);

/** @type {Field[]} */
const UPLOAD = [
  {
    name: 'appName',
    label: 'Name',
    required: true,
    hint: 'An app of this name is replaced, and keeps its settings',
  },
  {
    name: 'file',
    label: 'File',
    kind: 'file',
    required: true,
    wide: true,
    hint: 'A tar or zip archive, a jar or a script',
  },
  {
    name: 'bootstrapScript',
    label: 'Script',
    wide: true,
    hint: 'What a job without a command runs, such as bin/start.sh. A single program needs none',
  },
];

/** @param {string} name */
function scriptOfFile(name) {
  if (/\.(tar|t[gbx]z2?|tzst|zip|gz|bz2|xz|zst)$/i.test(name)) return undefined;
  const word = /^[\w.-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`;
  return /\.[jw]ar$/i.test(name) ? `java -jar ${word}` : `./${word}`;
}

/** @param {Fields} values */
async function upload({ appName, file, bootstrapScript }) {
  const stored = await getIfAny(['apps', appName]);
  const isSameFile = stored?.appURL.endsWith(`/${encodeURIComponent(file.name)}`);
  const query = {
    fileName: file.name,
    bootstrapScript: bootstrapScript ?? (isSameFile ? null : scriptOfFile(file.name)),
    // As `belfry deploy` does. The API's own defaults are ElasticJob's, and far larger.
    ...(!stored && { cpuCount: 0.1, memoryMB: 64 }),
  };
  const answer = await request(`v1/${withQuery(['apps', appName, 'artifact'], query)}`, {
    method: 'PUT',
    body: file,
  });
  if (!(await answer.json()).bootstrapScript)
    notify('The app has no script, so each of its jobs needs a command. Edit gives it one.', 'bad');
  notify(`Uploaded ${file.name} as the app ${appName}.`);
}

/** @param {string} name */
async function askToDisable(name) {
  const jobs = await getAll('jobs', { app: name });
  const disable = () => send('POST', ['apps', name, 'disable']);
  if (jobs.length === 0) return disable();
  confirm(
    'Disable',
    `Disable ${name}?`,
    `Its ${plural(jobs.length, 'job')} will start no more runs, and services among them are stopped.`,
    disable,
  );
}

export const appsPage = () =>
  definitionsPage({
    title: 'Apps',
    noun: 'app',
    purpose:
      'An app is an archive that agents download for its jobs; "belfry deploy DIR" makes one of a folder.',
    onDelete: 'This is refused while a job uses it.',
    mayChange: (app) => seesAllGroups() || Boolean(app.group),
    otherWayToAdd: action('Upload', () =>
      ask('Upload an app', { fields: UPLOAD, verb: 'Upload', submit: upload }),
    ),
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
      app.disabled
        ? action('Enable', () => send('POST', ['apps', app.appName, 'enable']))
        : action('Disable', () => askToDisable(app.appName)),
  });
