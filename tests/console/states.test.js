// What the console shows is true.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Belfry, fill, follow, press, row, see, waitFor } from './support.js';

const belfry = await Belfry.start();
after(() => belfry.close());

test('a drain warns of a service with nowhere to go, which is then down on an empty agent', async (t) => {
  await belfry.putJob('web', { command: 'sleep 600', jobExecutionType: 'DAEMON' });
  const page = await belfry.open(t, 'agents');
  await follow(page, 'local');
  await see(row(page, 'web'), 'running');
  await press(page, 'Drain');
  await see(page.getByRole('dialog'), 'they will be down: web');
  await press(page.getByRole('dialog'), 'Drain');
  await see(page, '0 of 2');
  await follow(page, 'Overview');
  await see(row(page, 'web'), 'shards with a process: 0 of 1');
  await follow(page, 'Jobs');
  await see(row(page, 'web'), '0 of 1 running');
  await belfry.call('DELETE', 'agents/local/drain');
  await see(row(page, 'web'), '1 of 1 running');
});

test('a retried run says so, and its retry opens on the shard that ran', async (t) => {
  const command = `echo "this is $BELFRY_SHARD"; [ $BELFRY_SHARD = 0 ] || ! mkdir ${belfry.folder}/tried`;
  await belfry.putJob('flaky', { command, shardingTotalCount: 2 });
  const id = await belfry.submit('flaky', { parameter: 'tuesday' });
  const page = await belfry.open(t, `runs/${id}`);
  await press(page, 'Retry');
  await see(page.locator('h1'), 'succeeded');
  await see(page.getByRole('log'), 'this is 1');
  await see(row(page, 'Shard 0'), 'kept');
  await page.goBack();
  await see(page, 'This run was repeated as');
  assert.equal(await page.getByRole('button', { name: 'Retry' }).count(), 0);

  await follow(page, 'flaky');
  await see(row(page, 'repeated'), 'tuesday');
  await fill(page, { 'Up to': '2020-01-01' });
  await see(page, 'No such runs.');
});

test('a job that has moved, was deleted or never was is called that', async (t) => {
  for (const name of ['moved', 'gone']) {
    await belfry.putJob(name, { command: 'true', group: 'red' });
    await belfry.reaches(await belfry.submit(name), 'succeeded');
  }
  await belfry.putJob('moved', { command: 'true', group: 'blue' });
  await belfry.call('DELETE', 'jobs/gone');
  const { token } = await belfry.call('PUT', 'tokens/red', { groups: ['red'] });
  for (const [path, said] of [
    ['moved', 'in another group'],
    ['gone', 'deleted'],
    ['never?state=failed', "There is no job 'never'"],
  ])
    await see((await belfry.open(t, `jobs/${path}`, { token })).locator('main'), said);
});

test('all failing jobs can be listed, and the next page starts at the top', async (t) => {
  const jobs = Array.from({ length: 120 }, (_, index) => ({
    jobName: `bad-${100 + index}`,
    command: ['false'],
  }));
  await belfry.call('POST', 'apply', { jobs });
  for (const { jobName } of jobs) await belfry.submit(jobName);
  await waitFor(
    'all to fail',
    async () => (await belfry.get('jobs?state=failing&limit=200')).items.length === 120,
  );
  const page = await belfry.open(t, '?attention=all', { viewport: { width: 1280, height: 500 } });
  await follow(page, 'All jobs by state');
  await follow(page, 'Failing');
  await page.locator('[aria-current]').getByText('Failing').waitFor();
  await follow(page, 'Next page');
  await see(row(page, 'bad-219'), 'shard 0 exited with 1');
  assert.deepEqual([await page.getByRole('row').count(), await page.evaluate(() => scrollY)], [21, 0]);
});

test('a phone shows every button', async (t) => {
  await belfry.call('PUT', 'apps/an-app-with-a-long-name', {
    appURL: 'http://127.0.0.1:9/a/long/path/to/app.tar.gz',
  });
  for (const [path, name] of [
    ['apps', 'Delete'],
    ['agents', 'Drain'],
    ['tokens', 'Delete'],
    ['jobs/web', 'Delete'],
    ['', 'Log out'],
  ]) {
    const page = await belfry.open(t, path, { viewport: { width: 390, height: 800 } });
    const { x, width } = await page.getByRole('button', { name }).first().boundingBox();
    assert.ok(x >= 0 && x + width <= 390, `${path}: ${x}`);
  }
});
