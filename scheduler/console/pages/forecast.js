// What has just run and what will, also with other agents.

import { go, href } from '../lib/address.js';
import { get, now, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, localTime, memory, plural } from '../lib/format.js';
import { chart } from '../parts/chart.js';
import { ask } from '../parts/dialogs.js';
import { gantt } from '../parts/gantt.js';
import { time } from '../parts/time.js';
import {
  card,
  faint,
  filterChips,
  heading,
  jobLink,
  searchBox,
  table,
  tabs,
  toneOf,
} from '../parts/widgets.js';

const [LANES_SHOWN, BARS_IN_A_LANE, LATE_SHOWN] = [40, 150, 20];
const SUPPOSED = ['add', 'cpuCount', 'memoryMB', 'drain'];

/** @param {Route} route @returns {Promise<Shown>} */
export async function forecastPage({ query }) {
  const length = query.for ?? '24h';
  const added = {
    count: Number(query.add),
    cpuCount: Number(query.cpuCount),
    memoryMB: Number(query.memoryMB),
  };
  const asked = {
    for: length,
    addAgents: query.add ? [added] : [],
    removeAgents: query.drain?.split(',') ?? [],
  };
  const forecast = await send('POST', 'forecast', asked);
  const until = Date.parse(forecast.until);
  const from = now() - (until - now()) / 5;
  /** @type {Page<Run>} */
  const past = await get('runs', { from: new Date(from).toJSON(), to: forecast.from, limit: 1000 });
  const ended = past.items
    .filter((run) => run.endedAt)
    .map((run) => ({
      ...run,
      runId: run.id,
      startsAt: run.startedAt,
      endsAt: run.endedAt,
      reason: run.reason?.message,
      isPast: true,
    }));
  /** @type {Fields[]} */
  const runs = [...ended, ...forecast.items].filter(({ jobName }) =>
    jobName.toLowerCase().includes(query.search?.toLowerCase() ?? ''),
  );
  const late = runs.filter((run) => run.late);
  const lengths = tabs('for', [
    ['24h', 'Day'],
    ['6h', '6 hours'],
    ['1h', 'Hour'],
  ]);
  const view = [
    heading('Forecast', [lengths, h('button', { onclick: () => askWhatIf(query) }, 'What if…')]),
    h('div.toolbar', {}, searchBox('search', 'Search by job'), filterChips(SUPPOSED)),
    forecast.cut &&
      h('p.banner.warn', {}, `There are too many runs to look beyond ${localTime(forecast.until)}.`),
    card('Late', lateTable(late)),
    card(
      'Timeline',
      timeline(runs, late, query.by === 'agent', from, until),
      tabs('by', [
        ['job', 'By job'],
        ['agent', 'By agent'],
      ]),
    ),
    forecast.load.length > 0 &&
      loadCards(forecast.load.map((/** @type {Fields} */ step) => ({ ...step, start: step.at }))),
    doubts(forecast),
  ];
  return { title: 'Forecast', view };
}

/** @param {Record<string, string | undefined>} query */
function askWhatIf(query) {
  const submit = async (/** @type {Fields} */ values) => {
    const missing = values.add && ['cpuCount', 'memoryMB'].find((name) => !values[name]);
    if (missing) throw new Error(`${missing}: is required`);
    go('forecast', { ...query, ...values, drain: values.drain?.join(',') });
  };
  ask('What if…', {
    intro: 'Nothing is changed.',
    fields: [
      { name: 'drain', label: 'These agents were drained', kind: 'list', wide: true },
      { name: 'add', label: 'There were this many more', kind: 'number', wide: true },
      { name: 'cpuCount', label: 'CPUs of each', kind: 'number' },
      { name: 'memoryMB', label: 'Memory of each, in MiB', kind: 'number' },
    ],
    verb: 'Forecast',
    submit,
  });
}

/** @param {Fields[]} late */
function lateTable(late) {
  /** @type {Column<Fields>[]} */
  const columns = [
    ['Job', ({ jobName }) => jobLink(jobName)],
    ['For', ({ scheduledAt }) => time(scheduledAt)],
    ['Must finish by', ({ finishBy }) => time(finishBy)],
    ['Ends', ({ endsAt, state }) => time(endsAt) || (state === 'skipped' ? state : 'not in this forecast')],
    [
      'Critical path',
      ({ criticalPath, reason }) => [criticalPath?.join(' → '), reason && h('div', {}, faint(reason))],
      'prose',
    ],
  ];
  const rows = late.slice(0, LATE_SHOWN).map((run) => ({ ...run, id: `${run.jobName} ${run.scheduledAt}` }));
  return [
    table(columns, rows, 'No job with a finishBy will be late.'),
    late.length > rows.length && h('p', {}, faint(`And ${count(late.length - rows.length)} more.`)),
  ];
}

/** @param {Fields[]} runs @param {Fields[]} late @param {boolean} isByAgent @param {number} from @param {number} until */
function timeline(runs, late, isByAgent, from, until) {
  const critical = new Set(
    late.flatMap((run) =>
      (run.criticalPath ?? []).map((/** @type {string} */ job) => `${job} ${run.scheduledAt}`),
    ),
  );
  const isCritical = (/** @type {Fields} */ run) => critical.has(`${run.jobName} ${run.scheduledAt}`);
  /** @type {Map<string, import('../parts/gantt.js').Bar[]>} */
  const lanes = new Map();
  let hidden = 0;
  for (const run of [...runs.filter(isCritical), ...runs.filter((run) => !isCritical(run))]) {
    for (const name of isByAgent ? (run.agents ?? []) : [run.jobName]) {
      const bars = lanes.get(name) ?? [];
      if (bars.length >= BARS_IN_A_LANE || (bars.length === 0 && lanes.size >= LANES_SHOWN)) hidden++;
      else lanes.set(name, [...bars, barOf(run, isCritical(run), until)]);
    }
  }
  if (lanes.size === 0) return h('p.empty', {}, 'Nothing runs in this time.');
  const key =
    'The dashed line is now. Green runs have succeeded, blue ones are to come, grey ones do not start, red ones are late or have failed, and amber ones lead to a late one. A thin bar is the pessimistic end, and a stroke a deadline.';
  const rest = hidden > 0 ? ` ${plural(hidden, 'more run')} would not fit; search, or look less far.` : '';
  return [gantt([...lanes], from, until), h('p', {}, faint(key + rest))];
}

/** @param {Fields} run @param {boolean} isCritical @param {number} until */
function barOf(run, isCritical, until) {
  const start = Date.parse(run.startsAt ?? run.scheduledAt);
  const times = [
    ['starts', run.startsAt],
    ['ends', run.endsAt],
    ['must finish by', run.finishBy],
  ].filter(([, at]) => at);
  const coming = run.late ? 'bad' : isCritical ? 'warn' : run.startsAt ? 'busy' : 'plain';
  return {
    start,
    end: run.endsAt ? Date.parse(run.endsAt) : run.state === 'running' ? until : start,
    worst: Date.parse(run.pessimisticEndsAt),
    due: Date.parse(run.finishBy),
    tone: run.isPast ? toneOf(run.state) : coming,
    tip: [run.jobName, ...times.map(([what, at]) => `${what} ${localTime(at)}`), run.reason]
      .filter(Boolean)
      .join('\n'),
    href: href(run.runId ? ['runs', run.runId] : ['jobs', run.jobName]),
  };
}

/** @param {Step[]} steps */
function loadCards(steps) {
  const of = (
    /** @type {string} */ used,
    /** @type {string} */ total,
    /** @type {(value: number) => string} */ show,
  ) =>
    chart(
      steps,
      [
        ['Capacity', 'pale', (/** @type {Fields} */ step) => step[total]],
        ['Taken', 'busy', (/** @type {Fields} */ step) => step[used]],
      ],
      { show, isAhead: true },
    );
  return h(
    'div.halves',
    {},
    card('CPU against capacity', of('cpuCount', 'totalCpuCount', count)),
    card('Memory against capacity', of('memoryMB', 'totalMemoryMB', memory)),
  );
}

/** @param {Fields} forecast */
function doubts({ unknown, assumptions, accuracy }) {
  const lines = [
    unknown.length > 0 &&
      `These jobs have no estimate, and are taken to last a minute: ${unknown.slice(0, 30).join(', ')}${unknown.length > 30 ? ' and more' : ''}.`,
    'Every attempt succeeds, and nobody submits more runs.',
    ...assumptions,
    accuracy &&
      `For the last ${plural(accuracy.runs, 'run')}, the median error was ${count(accuracy.medianError * 100)}% of the time that remained.`,
  ];
  return card(
    'What it assumes',
    h(
      'ul',
      {},
      lines.filter(Boolean).map((line) => h('li', {}, line)),
    ),
  );
}
