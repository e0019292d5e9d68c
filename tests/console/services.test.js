// A service's page, with its replicas and its rollout, and a pull job's instances.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Belfry, fill, press, row, see, waitFor } from './support.js';

const belfry = await Belfry.start();
after(() => belfry.close());

const service = {
  jobExecutionType: 'DAEMON',
  command: 'exec sleep 600',
  shardingTotalCount: 2,
  ports: ['http'],
};
const update = { canary: 1, minHealthy: '0s', stopDelay: '0s' };
const reaches = (name, state) =>
  waitFor(state, async () => (await belfry.get(`jobs/${name}/rollout`)).state === state);

test('a canary is compared with the old version, rolled back, and promoted', async (t) => {
  const put = (version) =>
    belfry.putJob('web', { ...service, update, env: { VERSION: version }, healthCheck: { command: 'true' } });
  await put('1');
  await reaches('web', 'done');
  const page = await belfry.open(t, 'jobs/web');
  await see(page, '2 of 2 healthy');
  await see(row(page, '127.0.0.1:'), 'healthy');

  await put('2');
  await see(page, '1 of 2 shards have revision 2; promote it');
  await page.getByRole('columnheader', { name: 'Revision 2' }).waitFor();
  await press(page, 'Roll back');
  await press(page.getByRole('dialog'), 'Roll back');
  await see(page, 'back at revision 1');

  await put('3');
  await press(page, 'Promote');
  await see(page, 'all 2 shards have revision 4');
});

test('the editor says first that a change restarts all replicas, and can turn that off', async (t) => {
  await belfry.putJob('plain', service);
  const page = await belfry.open(t, 'jobs/plain/edit');
  await see(page, 'Saving a change stops all replicas');
  await fill(page, { 'Replicas to replace at a time': '1', Description: 'the shop' });
  await press(page, 'Save');
  await see(page, 'all 2 shards have revision');
  const { update, ports } = await belfry.get('jobs/plain');
  assert.deepEqual([update, ports], [{ maxUnavailable: 1 }, ['http']]);
});

test("a pull job's page lists its instances with their shards", async (t) => {
  await belfry.putJob('settle', { pull: true, shardingTotalCount: 3 });
  const page = await belfry.open(t, 'jobs/settle');
  await see(page, 'No instance of an application runs this job');
  await belfry.call('POST', 'instances/shop-1/poll', {
    host: 'web-1',
    timeout: '5m',
    jobs: [{ jobName: 'settle' }],
  });
  await see(row(page, 'shop-1'), '0, 1, 2');
});
