// What a job asks for, beside what it uses.

import { get, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, duration, memory, plural } from '../lib/format.js';
import { action, notify, notifyOfWarnings } from './dialogs.js';
import { card, facts, faint } from './widgets.js';

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [320, 110, 52, 14, 16];
const BARS = 32;

/** @param {Amounts} amounts */
export const sizeOf = ({ cpuCount, memoryMB }) => `${count(cpuCount)} CPU and ${memory(memoryMB)}`;

/** A shard's limit includes its app's memory, and so does what it has used. @param {Usage} usage */
export const memoryLimitOf = ({ asked, appMemoryMB }) => asked.memoryMB + appMemoryMB;

/** Sets the job's size to the suggestion, unless it has that already or sizes itself. @param {Usage} usage */
export function applyButton({ jobName, asked, suggested, autoSize }) {
  if (!suggested || autoSize || sizeOf(suggested) === sizeOf(asked)) return null;
  return action('Apply', async () => {
    const job = await get(['jobs', jobName]);
    const conditions = { 'If-Match': `"${job.revision}"` };
    notifyOfWarnings(await send('PUT', ['jobs', jobName], { ...job, ...suggested }, conditions));
    notify(`${jobName} now asks for ${sizeOf(suggested)}. It had ${sizeOf(job)}.`);
  });
}

/** @param {Usage} usage */
export function usageCard(usage) {
  const { samples, recent = [], suggested, autoSize, durationMs } = usage;
  if (samples === 0) return null;
  const charts = [
    attemptChart('Peak memory', recent, (sample) => sample.memoryMB, memory, memoryLimitOf(usage)),
    attemptChart('Mean CPU', recent, (sample) => sample.cpuCount, count, usage.asked.cpuCount),
    attemptChart(
      'Duration',
      recent,
      (sample) => sample.durationMs,
      (ms) => duration(Math.round(ms)),
    ),
  ];
  const advice = facts([
    [
      'Usually takes',
      durationMs && [duration(durationMs.p50), faint(`, at most ${duration(durationMs.max)}`)],
    ],
    ['Sized now at', autoSize && [sizeOf(usage.asked), faint(' by autoSize')]],
    ['Suggested', !autoSize && suggested && h('span.load', {}, sizeOf(suggested), applyButton(usage))],
    ['Its app adds', usage.appMemoryMB > 0 && memory(usage.appMemoryMB)],
  ]);
  return card('Usage', [h('div.usage', {}, charts), advice], faint(`From ${plural(samples, 'attempt')}`));
}

/**
 * A bar for each attempt, and a line at what is asked for.
 * @param {string} title @param {UsageSample[]} samples @param {(sample: UsageSample) => number | null} valueOf
 * @param {(value: number) => string} show @param {number} [asked]
 */
function attemptChart(title, samples, valueOf, show, asked) {
  const values = samples.map(valueOf);
  if (values.every((value) => value === null)) return null;
  const highest = Math.max(...values.map((value) => value ?? 0));
  const [top, floor, width] = [Math.max(highest, asked ?? 0) || 1, HEIGHT - BOTTOM, (WIDTH - LEFT) / BARS];
  const heightOf = (/** @type {number} */ value) => ((floor - TOP) * value) / top;
  const bars = values.map((value, index) => {
    if (value === null) return null;
    const { outOfMemory } = samples[index];
    const height = Math.max(heightOf(value), 1.5);
    const x = WIDTH - (values.length - index) * width;
    return h(
      'rect',
      { class: outOfMemory ? 'bad' : 'busy', x, y: floor - height, width: width - 1.5, height },
      h('title', {}, show(value), outOfMemory ? ', out of memory' : ''),
    );
  });
  const axis = [0, top].map((value) => [
    h('line', { x1: LEFT, x2: WIDTH, y1: floor - heightOf(value), y2: floor - heightOf(value) }),
    h('text', { x: LEFT - 6, y: floor - heightOf(value) + 4, 'text-anchor': 'end' }, show(value)),
  ]);
  const askedLine = asked !== undefined && [
    h('line.asked', { x1: LEFT, x2: WIDTH, y1: floor - heightOf(asked), y2: floor - heightOf(asked) }),
    h('text', { x: LEFT + 2, y: floor - heightOf(asked) - 4 }, `asked: ${show(asked)}`),
  ];
  const label = `${title}: at most ${show(highest)}${asked === undefined ? '' : `, of ${show(asked)} asked`}`;
  const newest = h('text', { x: WIDTH, y: HEIGHT - 3, 'text-anchor': 'end' }, 'newest');
  return h(
    'figure',
    {},
    h('figcaption', {}, title),
    h(
      'svg.chart',
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: 'img', 'aria-label': label },
      axis,
      bars,
      askedLine,
      newest,
    ),
  );
}
