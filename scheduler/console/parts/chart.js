// Bar charts over time.

import { h } from '../lib/dom.js';
import { localTime } from '../lib/format.js';

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [520, 150, 58, 8, 20];

/** @typedef {[label: string, tone: string, value: (step: Step) => number | null]} Series */

/** The next round number whose half is round too. @param {number} value */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 8].find((factor) => factor * power >= value) ?? 10);
}

/**
 * @param {Step[]} steps @param {Series[]} series
 * @param {{show: (value: number) => string, stacked?: boolean, isAhead?: boolean, scale?: (highest: number) => number}} options
 */
export function chart(
  steps,
  series,
  { show, stacked, isAhead, scale = (highest) => roundUp(Math.max(highest, 2)) },
) {
  const rows = steps.map((step) => series.map(([, , value]) => value(step) ?? 0));
  const heights = rows.map((row) => (stacked ? row.reduce((sum, value) => sum + value) : Math.max(...row)));
  const top = scale(Math.max(...heights));
  const [width, floor] = [(WIDTH - LEFT) / steps.length, HEIGHT - BOTTOM];
  const tall = (/** @type {number} */ value) => ((floor - TOP) * value) / top;
  const grid = [0, top / 2, top].map((value) => [
    h('line', { x1: LEFT, x2: WIDTH, y1: floor - tall(value), y2: floor - tall(value) }),
    h('text', { x: LEFT - 6, y: floor - tall(value) + 4, 'text-anchor': 'end' }, show(value)),
  ]);
  const columns = rows.map((row, index) => {
    const x = LEFT + index * width;
    let below = 0;
    const bars = row.map((value, which) => {
      // One failure among thousands must still be seen.
      const height = value && Math.max(tall(value), 2);
      below = height + (stacked ? below : 0);
      return h('rect', {
        class: series[which][1],
        x: x + 0.75,
        y: floor - below,
        width: width - 1.5,
        height,
      });
    });
    const values = row.map((value, which) => `${series[which][0]}: ${show(value)}`);
    const tip = h('title', {}, [localTime(steps[index].start).slice(0, -3), ...values].join('\n'));
    return h('g', {}, tip, h('rect.hover', { x, y: TOP, width, height: floor - TOP }), bars);
  });
  const spansDays = Date.parse(steps[steps.length - 1].start) - Date.parse(steps[0].start) > 86_400_000;
  const ticks = [0, 0.25, 0.5, 0.75].map((share) => {
    const index = Math.floor(share * steps.length);
    return h(
      'text',
      { x: LEFT + index * width, y: HEIGHT - 4 },
      localTime(steps[index].start).slice(spansDays ? 5 : 11, 16),
    );
  });
  const label = `${series.map(([name]) => name).join(', ')}; at most ${show(Math.max(...heights))}`;
  const now = h('text', { x: WIDTH, y: HEIGHT - 4, 'text-anchor': 'end' }, isAhead ? '' : 'now');
  return h(
    'svg.chart',
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: 'img', 'aria-label': label },
    grid,
    columns,
    ticks,
    now,
  );
}

/** @param {Series[]} series */
export const legend = (series) =>
  h(
    'ul.legend',
    {},
    series.map(([label, tone]) => h('li', { class: tone }, label)),
  );
