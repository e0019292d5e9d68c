// Draws a graph without cycles, from left to right.

import { h } from '../lib/dom.js';
import { toneOf } from './widgets.js';

const [WIDTH, HEIGHT, ACROSS, DOWN, LETTERS] = [184, 48, 264, 62, 22];

/**
 * A node goes one column after its last parent, and as near to its parents' rows as there is room for.
 * @param {GraphNode[]} nodes @param {GraphEdge[]} edges
 */
function layOut(nodes, edges) {
  /** @type {Map<string, {x: number, y: number}>} */
  const places = new Map();
  const parentsOf = (/** @type {GraphNode} */ node) =>
    edges.filter(({ to }) => to === node.id).map(({ from }) => places.get(from));
  for (let column = 0; column < nodes.length; column++) {
    const ready = nodes.filter((node) => !places.has(node.id) && parentsOf(node).every(Boolean));
    const wishes = ready.map((node) => {
      const parents = parentsOf(node).filter((parent) => parent !== undefined);
      // An edge that passes over a column would otherwise run behind that column's node.
      const aside = parents.some(({ x }) => x < (column - 1) * ACROSS) ? DOWN : 0;
      return { id: node.id, y: aside + parents.reduce((sum, { y }) => sum + y / parents.length, 0) };
    });
    let free = 0;
    for (const { id, y } of wishes.sort((one, other) => one.y - other.y)) {
      places.set(id, { x: column * ACROSS, y: Math.max(y, free) });
      free = Math.max(y, free) + DOWN;
    }
  }
  return places;
}

/** @param {string} text */
const clip = (text) => ([...text].length > LETTERS ? `${[...text].slice(0, LETTERS - 1).join('')}…` : text);

/** @param {string} label @param {GraphNode[]} nodes @param {GraphEdge[]} allEdges */
export function graph(label, nodes, allEdges) {
  const ids = new Set(nodes.map(({ id }) => id));
  const edges = allEdges.filter(({ from, to }) => ids.has(from) && ids.has(to));
  const places = layOut(nodes, edges);
  const placeOf = (/** @type {string} */ id) => places.get(id) ?? { x: 0, y: 0 };
  const lines = edges.map((edge) => {
    const [from, to] = [placeOf(edge.from), placeOf(edge.to)];
    const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
    const bend = (ACROSS - WIDTH) / 2;
    const curve = `M${x1} ${y1}c${bend} 0 ${bend} ${y2 - y1} ${2 * bend - 8} ${y2 - y1}H${x2}m-6 -4l6 4l-6 4`;
    const condition =
      edge.label && h('text.note', { x: x2 - 8, y: y2 - 7, 'text-anchor': 'end' }, edge.label);
    return [h('path', { d: curve, class: edge.label && 'conditional' }), condition];
  });
  const boxes = nodes.map((node) => {
    const { x, y } = placeOf(node.id);
    return h(
      'a',
      { href: node.href, class: toneOf(node.state), 'aria-current': node.current && 'true' },
      h('title', {}, `${node.label}: ${node.note}`),
      h('rect', { x, y, width: WIDTH, height: HEIGHT, rx: 7 }),
      h('text', { x: x + 12, y: y + 20 }, clip(node.label)),
      h('text.note', { x: x + 12, y: y + 37 }, clip(node.note)),
    );
  });
  const width = Math.max(...[...places.values()].map(({ x }) => x)) + WIDTH + 4;
  const height = Math.max(...[...places.values()].map(({ y }) => y)) + HEIGHT + 4;
  const drawing = h(
    'svg.graph',
    { width, height, viewBox: `-2 -2 ${width} ${height}`, 'aria-label': label },
    lines,
    boxes,
  );
  return h('div.scroll.drawing', {}, drawing);
}
