import { href } from '../lib/address.js';
import { h } from '../lib/dom.js';
import { count, memory, pairs } from '../lib/format.js';
import { seesAllGroups } from '../lib/session.js';
import { definitionsPage } from '../parts/definitions.js';
import { faint, load } from '../parts/widgets.js';

/** @param {number} used @param {number | null} quota @param {(amount: number) => string} show */
const usage = (used, quota, show) =>
  typeof quota === 'number' ? load(used, quota, show) : [show(used), faint(', no quota')];

export const groupsPage = () =>
  definitionsPage({
    title: 'Groups',
    noun: 'group',
    purpose: 'A job can name any group; add one here to give it quotas, a weight or agents of its own.',
    onDelete: 'Its quotas end. Its jobs stay.',
    locked: !seesAllGroups(),
    notEdited: ['used'],
    fields: [
      { name: 'name', label: 'Name' },
      { name: 'weight', label: 'Weight', kind: 'number', placeholder: '1' },
      { name: 'cpuCount', label: 'CPU quota', kind: 'number', placeholder: 'none' },
      { name: 'memoryMB', label: 'Memory quota, in MiB', kind: 'number', placeholder: 'none' },
      { name: 'maxConcurrentShards', label: 'Shards at once', kind: 'number', placeholder: 'any number' },
      {
        name: 'maxPriority',
        label: 'Highest priority',
        kind: 'number',
        placeholder: 'any',
      },
      {
        name: 'users',
        label: 'Users',
        kind: 'list',
        hint: 'Whom its jobs may run as. The first is the default',
      },
      { name: 'sandbox', label: 'Run all its jobs in a sandbox', kind: 'flag' },
      { name: 'reservedAgents', label: 'Reserved agents', kind: 'pairs', hint: 'label=value on each line' },
    ],
    columns: [
      ['CPU', (group) => usage(group.used.cpuCount, group.cpuCount, count)],
      ['Memory', (group) => usage(group.used.memoryMB, group.memoryMB, memory)],
      ['Shards', (group) => usage(group.used.shards, group.maxConcurrentShards, count)],
      ['Weight', (group) => group.weight ?? 1, 'number'],
      ['Highest priority', (group) => group.maxPriority ?? faint('any'), 'number'],
      [
        'Isolation',
        (group) =>
          [group.sandbox && 'sandbox', group.users?.[0] && `as ${group.users[0]}`].filter(Boolean).join(', '),
      ],
      ['Reserves', (group) => pairs(group.reservedAgents), 'prose'],
      ['Has', (group) => h('a', { href: href('jobs', { group: group.name }) }, 'Jobs')],
    ],
  });
