// The workflow that a job is in, and the tree that a task is in.

import { href } from '../lib/address.js';
import { get, getIfAny } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { localTime, words } from '../lib/format.js';
import { graph } from './graph.js';
import { card, faint } from './widgets.js';

const [CHILDREN_READ, CHILDREN_SHOWN] = [200, 6];
/** Each takes a call. */
const PARENTS_SHOWN = 30;

/**
 * @param {string} name
 * @param {string | undefined} time The scheduled time whose runs give the states.
 * @param {'jobs' | 'runs'} leadsTo
 */
export async function workflowCard(name, time, leadsTo) {
  /** @type {{jobs: {jobName: string, after: Upstream[]}[], partial: boolean} | null} */
  const workflow = await getIfAny(['jobs', name, 'workflow']);
  if (!workflow || workflow.jobs.length < 2) return null;
  /** @type {Page<Run> | null} */
  const runs = time ? await get('runs', { from: time, to: time, limit: 1000 }) : null;
  const nodes = workflow.jobs.map(({ jobName }) => {
    const run = runs?.items.find((run) => run.jobName === jobName);
    const target = run && leadsTo === 'runs' ? ['runs', run.id] : ['jobs', jobName];
    const state = run?.state ?? 'no run';
    return { id: jobName, label: jobName, note: state, state, href: href(target), current: jobName === name };
  });
  const edges = workflow.jobs.flatMap(({ jobName, after }) =>
    after.map(({ job, on, byShard }) => ({
      from: job,
      to: jobName,
      label: byShard ? 'by shard' : on === 'succeeded' ? undefined : `if ${on}`,
    })),
  );
  const notes = [time && `For ${localTime(time)}`, workflow.partial && 'only the nearest jobs'];
  const grid = h('a', { href: href(['jobs', name, 'grid']) }, 'By date');
  return card(
    'Workflow',
    graph('Workflow', nodes, edges),
    h('span', {}, faint(notes.filter(Boolean).join('; ')), ' ', grid),
  );
}

/** The run's ancestors with their children, and its own descendants. @param {Run} run */
export async function taskTreeCard(run) {
  const line = [run];
  while (line[0].trigger === 'parent' && line.length < PARENTS_SHOWN / 2) {
    const parent = await getIfAny(['runs', line[0].parentId]);
    if (!parent) break;
    line.unshift(parent);
  }
  /** @type {Map<string, GraphNode>} */
  const nodes = new Map();
  /** @type {GraphEdge[]} */
  const edges = [];
  const add = (/** @type {Run} */ { id, jobName, state, parameter, parentId }) => {
    if (nodes.has(id)) return false;
    const note = [words(state), parameter].filter(Boolean).join(' · ');
    nodes.set(id, { id, label: jobName, note, state, href: href(['runs', id]), current: id === run.id });
    return edges.push({ from: parentId, to: id }) > 0;
  };
  line.forEach(add);
  const open = [...line];
  for (let index = 0; index < Math.min(open.length, PARENTS_SHOWN); index++) {
    const parentId = open[index].id;
    /** @type {Page<Run>} */
    const children = await get('runs', { parentId, limit: CHILDREN_READ });
    const isDone = (/** @type {Run} */ child) => Number(child.state === 'succeeded');
    const gravestFirst = children.items.reverse().sort((one, other) => isDone(one) - isDone(other));
    const added = gravestFirst.slice(0, CHILDREN_SHOWN).filter(add);
    if (index >= line.length - 1) open.push(...added);
    if (children.items.length <= CHILDREN_SHOWN) continue;
    const id = `more of ${parentId}`;
    nodes.set(id, {
      id,
      label: 'More…',
      note: 'list all children',
      state: '',
      href: href('runs', { parentId }),
    });
    edges.push({ from: parentId, to: id });
  }
  const note = open.length > PARENTS_SHOWN && faint('Open a child to see further');
  return nodes.size > 1 && card('Task tree', graph('Task tree', [...nodes.values()], edges), note);
}
