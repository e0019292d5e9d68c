// Runs as bars over time, in lanes.

import { now } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { localTime } from '../lib/format.js';

const [WIDTH, LEFT, TOP, LANE, TICKS] = [1000, 150, 22, 22, 6];

/** @typedef {{start: number, end: number, worst?: number, due?: number, tone: string, tip: string, href: string}} Bar */

/** @param {[name: string, bars: Bar[]][]} lanes @param {number} from @param {number} until */
export function gantt(lanes, from, until) {
  const x = (/** @type {number} */ time) =>
    LEFT + (WIDTH - LEFT) * Math.min(Math.max((time - from) / (until - from), 0), 1);
  const height = TOP + LANE * lanes.length;
  const ticks = Array.from({ length: TICKS }, (_, index) => from + ((until - from) * index) / TICKS).map(
    (time) => [
      h('line', { x1: x(time), x2: x(time), y1: TOP - 4, y2: height }),
      h('text', { x: x(time), y: 12 }, localTime(new Date(time).toJSON()).slice(5, 16)),
    ],
  );
  const draw = (/** @type {Bar} */ { start, end, worst, due, tone, tip, href }, /** @type {number} */ y) =>
    h(
      'a',
      { href, tabindex: -1 },
      h('title', {}, tip),
      worst && worst > end
        ? h('rect.worst', { class: tone, x: x(end), y: y + 8, width: x(worst) - x(end), height: 6 })
        : null,
      h('rect', { class: tone, x: x(start), y: y + 4, width: Math.max(x(end) - x(start), 2), height: 14 }),
      due && due <= until ? h('line.due', { x1: x(due), x2: x(due), y1: y + 1, y2: y + LANE - 1 }) : null,
    );
  const rows = lanes.map(([name, bars], index) => [
    h(
      'text',
      { x: 0, y: TOP + LANE * index + 15 },
      h('title', {}, name),
      name.length > 22 ? `${name.slice(0, 21)}…` : name,
    ),
    bars.map((bar) => draw(bar, TOP + LANE * index)),
  ]);
  const present = h('line.now', { x1: x(now()), x2: x(now()), y1: TOP - 4, y2: height });
  return h(
    'div.scroll',
    {},
    h(
      'svg.gantt',
      { viewBox: `0 0 ${WIDTH} ${height}`, role: 'img', 'aria-label': 'Runs over time' },
      ticks,
      rows,
      present,
    ),
  );
}
