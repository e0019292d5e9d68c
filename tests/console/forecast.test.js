// The forecast's page, and its word in the drain dialog.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Belfry, fill, follow, press, row, see } from './support.js';

const belfry = await Belfry.start();
after(() => belfry.close());

test('it draws what will run, and says what a drain would make late', async (t) => {
  await belfry.putJob('extract', { command: 'true', expectedDuration: '1h' });
  await belfry.putJob('load', {
    command: 'true',
    expectedDuration: '1h',
    after: ['extract'],
    finishBy: '3h',
  });
  await belfry.call('POST', 'jobs/extract/runs', { delay: '1h' });
  const page = await belfry.open(t, 'forecast');
  await see(page, 'No job with a finishBy will be late.');
  assert.equal(await page.locator('.gantt rect.busy').count(), 2);
  await press(page, 'What if…');
  await fill(page, { 'These agents were drained': 'local' });
  await press(page, 'Forecast');
  await see(row(page, 'load'), 'extract → load');
  await follow(page, 'Agents');
  await press(page, 'Drain');
  await see(page, 'will be late in the next 24 hours: load.');
});
