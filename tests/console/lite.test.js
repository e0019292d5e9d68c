// The pages for Lite. `tests/e2e/console.rs` starts ZooKeeper and an instance of the job `sync`.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Belfry, fill, follow, press, row, see } from './support.js';

const belfry = await Belfry.start(`lite_zk_servers=${process.env.LITE_ZK}`);
after(() => belfry.close());

test("items are shown before the first firing, and the form does not undo another's edit", async (t) => {
  const page = await belfry.open(t, 'lite/sync?namespace=shop');
  await see(
    page.getByRole('row').filter({ has: page.getByRole('cell', { name: '9', exact: true }) }),
    'to be assigned',
  );
  await press(page, 'Edit');
  const dialog = page.getByRole('dialog');
  assert.equal(await dialog.getByLabel('Strategy').evaluate((control) => control.tagName), 'SELECT');
  const { config } = await belfry.get('lite/shop/jobs/sync');
  await belfry.call('PUT', 'lite/shop/jobs/sync/config', { ...config, description: 'theirs' });
  await press(dialog, 'Save');
  await see(dialog, 'has changed since');
});

test('a Lite job is triggered, edited, dumped and deleted', async (t) => {
  const page = await belfry.open(t, 'lite');
  await press(row(page, 'sync'), 'Trigger');
  await see(row(page, 'sync'), 'ok');
  await follow(page, 'sync');
  const item = page.getByRole('row').filter({ has: page.getByRole('cell', { name: '7', exact: true }) });
  await press(item, 'Disable');
  await see(item, 'disabled');

  const dialog = page.getByRole('dialog');
  await press(page, 'Edit');
  await fill(dialog, { Cron: 'often' });
  await press(dialog, 'Save');
  await dialog.getByRole('alert').waitFor();
  await fill(dialog, { Cron: '0 0 3 * * ?' });
  await press(dialog, 'Save');
  await see(page.locator('dl'), '0 0 3 * * ?');
  const { config } = await belfry.get('lite/shop/jobs/sync');
  assert.deepEqual([config.misfire, config.monitorExecution, config.shardingTotalCount], [false, true, 10]);

  await press(page, 'Dump');
  await see(dialog, '/sync/sharding/7/disabled');
  await press(dialog, 'Close');
  await press(page, 'Delete');
  await press(dialog, 'Delete');
  await see(page, 'This namespace has no job.');
  const { items } = await belfry.get('audit');
  assert.deepEqual(
    items.map((entry) => entry.action),
    ['delete', 'update', 'disable', 'trigger', 'update'],
  );
});
