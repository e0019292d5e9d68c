// What jobs use, and what they hold.

import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { after, test } from 'node:test';
import { Belfry, fill, follow, press, row, see, waitFor } from './support.js';

const belfry = await Belfry.start('agent_resources=gpu=0,1');
after(() => belfry.close());

test('the job that wastes most is first, and one click gives it the suggested size', async (t) => {
  await belfry.putJob('modest', { command: 'true', memoryMB: 64 });
  await belfry.putJob('greedy', { command: 'sleep 0.2', memoryMB: 2048, env: { DB_PASSWORD: 'hunter22' } });
  for (const name of ['modest', 'greedy']) await belfry.reaches(await belfry.submit(name), 'succeeded');
  const page = await belfry.open(t, 'usage');
  await see(page.getByRole('row').nth(1), 'greedy');
  await follow(page, 'greedy');
  await page.getByRole('img', { name: /^Peak memory: at most \d+ MiB, of 2 GiB asked$/ }).waitFor();
  const { suggested } = await belfry.get('jobs/greedy/usage');
  await press(page, 'Apply');
  await see(page, 'It had 0.1 CPU and 2 GiB');
  const { cpuCount, memoryMB, env } = await belfry.get('jobs/greedy');
  assert.deepEqual([{ cpuCount, memoryMB }, Object.keys(env)], [suggested, ['DB_PASSWORD']]);
});

test('a resource shows its holders, and the editor keeps what a job uses', async (t) => {
  const page = await belfry.open(t, 'resources');
  await press(page, 'New resource');
  await fill(page, { Name: 'orders-db', Count: '2' });
  await press(page, 'Create resource');
  await see(row(page, 'orders-db'), '0 of 2');

  await page.goto(`${belfry.url}/#/new-job`);
  await fill(page, {
    Name: 'loader',
    Command: belfry.gate('go'),
    'Resources and devices': 'orders-db=1\ngpu=3',
  });
  await page.getByLabel('Size it by what it uses').check();
  await press(page, 'Create job');
  await see(page, 'It is stored, but cannot start');
  await press(page, 'Edit');
  await fill(page, { 'Resources and devices': 'orders-db=1\ngpu=1' });
  await press(page, 'Save');
  await waitFor('the change', async () => (await belfry.get('jobs/loader')).uses.gpu === 1);
  assert.deepEqual((await belfry.get('jobs/loader')).autoSize, {});

  await belfry.submit('loader');
  await follow(page, 'Resources');
  await see(row(page, 'orders-db'), 'loader shard 0 on local');
  await follow(page, 'Agents');
  await see(row(page, 'local'), 'gpu: 1 of 2 free');
  await writeFile(`${belfry.folder}/go`, '');
});
