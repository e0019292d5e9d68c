// Runs as rows, and as a strip of bars.

import { href } from '../lib/address.js';
import { h } from '../lib/dom.js';
import { duration, localTime, plural, words } from '../lib/format.js';
import { lengthMs, time, took } from './time.js';
import { badge, faint, jobLink, runLink, toneOf } from './widgets.js';

const MISSES = ['missed', 'overlap', 'queueFull'];

/** A time that was meant to run stands out from one that was skipped on purpose. @param {Run} run */
const gravity = (run) =>
  run.state === 'skipped' && MISSES.includes(run.reason?.code ?? '') ? 'missed' : run.state;

/** @param {Run} run */
const outcome = (run) => (run.count > 1 ? `${plural(run.count, 'time')} ${run.state}` : run.state);

/** @param {Run} run */
export const runBadge = (run) => badge(gravity(run), outcome(run));

/** @param {Run} run */
export const lateness = ({ startedAt, scheduledAt, trigger, retryOf }) =>
  startedAt &&
  trigger !== 'backfill' &&
  !retryOf &&
  duration(Date.parse(startedAt) - Date.parse(scheduledAt));

/** @param {Run[]} runs Those that are listed. @param {boolean} withJob @returns {Column<Run>[]} */
export function runColumns(runs, withJob) {
  const repeated = new Set(runs.map((run) => run.retryOf));
  /** @type {Column<Run>[]} */
  const parameter = [
    ['Parameter', (run) => run.parameter && h('div.clipped', { title: run.parameter }, run.parameter)],
  ];
  /** @type {Column<Run>[]} */
  const job = [['Job', (run) => jobLink(run.jobName)]];
  return [
    ['Scheduled for', (run) => runLink(run.id, time(run.scheduledAt))],
    ...(withJob ? job : []),
    ['State', (run) => [runBadge(run), repeated.has(run.id) && faint(' repeated')], 'whole'],
    ...(runs.some((run) => run.parameter) ? parameter : []),
    ['Trigger', (run) => (run.retryOf ? 'retry' : words(run.trigger))],
    ['Late by', lateness, 'number'],
    ['Took', took, 'number'],
    ['Why', (run) => run.reason?.message, 'prose'],
  ];
}

/** A bar for each run, the oldest on the left, as tall as the run was long. @param {Run[]} runs */
export function runStrip(runs) {
  const longest = Math.max(1, ...runs.map(lengthMs));
  const width = 1000 / Math.max(runs.length, 60);
  const bars = runs.toReversed().map((run, index) => {
    const height = 8 + (48 * lengthMs(run)) / longest;
    const tip = [localTime(run.scheduledAt), outcome(run), run.reason?.message].filter(Boolean).join('\n');
    const bar = h('rect', {
      class: toneOf(gravity(run)),
      x: index * width,
      y: 56 - height,
      width: width - 2,
      height,
    });
    return h('a', { href: href(['runs', run.id]), tabindex: -1 }, h('title', {}, tip), bar);
  });
  return (
    runs.length > 1 &&
    h('svg.strip', { viewBox: '0 0 1000 56', preserveAspectRatio: 'none', 'aria-hidden': 'true' }, bars)
  );
}
