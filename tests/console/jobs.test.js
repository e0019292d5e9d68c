// An operator's day: making jobs, watching them, and finding out what went wrong.

import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { after, test } from 'node:test';
import { Belfry, downloaded, fill, follow, logIn, press, row, see, waitFor } from './support.js';

const belfry = await Belfry.start();
after(() => belfry.close());

const errorOf = async (page, label) => {
  const input = page.getByLabel(label, { exact: true }).and(page.locator('[aria-invalid]'));
  return page.locator(`#${await input.getAttribute('aria-describedby')}`).textContent();
};

test('log in, create a job, watch it run and read its log', async (t) => {
  const page = await belfry.open(t, 'jobs', { token: null });
  await logIn(page, 'root', 'wrong');
  await page.locator('#form-error:not(:empty)').waitFor();
  await logIn(page, 'root', 'pwd');
  await press(page, 'New job');

  const command = `echo "hello $WHO"; echo ::progress 40 halfway; ${belfry.gate('go')}; echo goodbye`;
  await fill(page, { Name: 'greeter', Command: command, Cron: '61 3 * * *', Variables: 'WHO=a=b' });
  await page.locator('schedule-preview .problem').waitFor();
  await press(page, 'Create job');
  assert.match(await errorOf(page, 'Cron'), /61/);
  await fill(page, { Cron: '30 3 29 2 *', 'Time zone': 'Asia/Kolkata' });
  await see(page, 'Next times in Asia/Kolkata');
  assert.match(await page.locator('schedule-preview li').first().textContent(), /-02-29.03:30:00/);
  await press(page, 'Create job');

  await press(page, 'Run now');
  await press(page.getByRole('dialog'), 'Run');
  await see(page.getByRole('log'), 'hello a=b');
  await see(row(page, 'Attempt 1'), '40% halfway');
  await see(page.locator('h1'), 'running');
  await writeFile(`${belfry.folder}/go`, '');
  await see(page.getByRole('log'), 'goodbye');
  await see(page.locator('h1'), 'succeeded');

  assert.match(await downloaded(page, () => press(page, 'Download')), /^hello a=b\n.*goodbye\n$/s);
  await follow(page, 'Audit');
  await see(row(page, 'greeter'), 'root');
});

test('the overview leads to why a job waits, and its run can be cancelled', async (t) => {
  await belfry.putJob('huge', { command: 'true', cpuCount: 64 });
  await belfry.submit('huge');
  const page = await belfry.open(t, '');
  await follow(row(page, 'a shard needs 64 CPU'), 'huge');
  await see(page.locator('.reasons'), "agent 'local' has 2 CPU");
  await follow(page, 'Runs');
  await follow(page, 'Ready');
  await row(page, 'huge').getByRole('link').first().click();
  await press(page, 'Cancel run');
  await press(page.getByRole('dialog'), 'Cancel run');
  await see(page.locator('h1'), 'cancelled');
});

test('the timeline shows skipped times, and a job is backfilled, disabled and deleted', async (t) => {
  await belfry.putJob('slow', { command: belfry.gate('never'), every: '100ms', overlap: 'skip' });
  await belfry.putJob('daily', { command: 'true', cron: '@daily', timeZone: 'UTC' });
  const page = await belfry.open(t, 'jobs/slow');
  await see(row(page, 'an earlier run had not finished'), /\d+ times skipped/);
  await press(page, 'Disable');
  await see(page.locator('.reasons'), 'disabled');
  await press(page, 'Enable');
  await page.getByRole('button', { name: 'Disable' }).waitFor();
  await press(page, 'Delete');
  await press(page.getByRole('dialog'), 'Delete');
  await follow(page, 'daily');
  assert.ok((await belfry.get('jobs')).items.every((job) => job.jobName !== 'slow'));
  await press(page, 'Backfill');
  await fill(page, { From: 'yesterday', To: '2024-01-03' });
  await press(page, 'Continue');
  assert.match(await errorOf(page, 'From'), /yesterday/);
  await fill(page, { From: '2024-01-01' });
  await press(page, 'Continue');
  await press(page.getByRole('dialog', { name: 'Backfill 3 times?' }), 'Backfill');
  await see(page, 'Made 3 runs.');
  await see(row(page, '2024-01-03 00:00:00'), 'succeeded');
});

test('editing keeps every other field, and never overwrites what it has not seen', async (t) => {
  const before = await belfry.putJob('rich', {
    command: ['sh', '-c', 'true'],
    env: { API_KEY: 'hidden-value', TEXT: 'two\nlines' },
    description: 'one\ntwo',
    shardingTotalCount: 2,
    shardingItemParameters: ['a,b', 'c'],
    retry: { delays: ['1s', '1m'] },
    misfire: true,
    catchUp: 0,
    disabled: true,
  });
  const page = await belfry.open(t, 'jobs/rich/edit');
  await fill(page, { Timeout: '5m' });
  await press(page, 'Save');
  await see(page, 'Definition');
  assert.deepEqual(await belfry.get('jobs/rich'), { ...before, timeout: '5m', revision: 2 });

  await press(page, 'Edit');
  await fill(page, { Timeout: '6m' });
  await belfry.putJob('rich', { command: 'false' });
  await press(page, 'Save');
  await see(page, 'has changed since this form was opened');

  await follow(page, 'Jobs');
  await press(page, 'New job');
  await fill(page, { Name: 'rich', Command: 'true' });
  await press(page, 'Create job');
  assert.match(await errorOf(page, 'Name'), /already/);
  assert.equal((await belfry.get('jobs/rich')).command, 'false');
});

test('a failure is seen in the failover list, as a dead letter, and is retried', async (t) => {
  const command = `echo try $BELFRY_ATTEMPT of $BELFRY_SHARD; [ $BELFRY_SHARD = 0 ] || [ -e ${belfry.folder}/fixed ]`;
  await belfry.putJob('flaky', { command, shardingTotalCount: 2, retry: { maxAttempts: 2, delay: '1h' } });
  await belfry.submit('flaky');
  const page = await belfry.open(t, 'runs?list=failover');
  await row(page, 'flaky').getByRole('link').first().click();
  await press(page, 'Wake now');
  await see(page.getByRole('log'), 'try 2 of 1');
  await follow(page, 'Attempt 1');
  await see(page.getByRole('log'), 'try 1 of 1');
  await page.reload();
  await see(page.getByRole('log'), 'try 1 of 1');
  await writeFile(`${belfry.folder}/fixed`, '');
  await follow(page, 'Runs');
  await follow(page, 'Dead letters');
  await press(row(page, 'flaky'), 'Retry');
  await see(page, 'There are no dead letters.');
  await waitFor('the retry', async () => (await belfry.get('runs?job=flaky&state=succeeded')).items.length);
});

test('workflows and task trees are graphs that lead to their runs', async (t) => {
  await belfry.putJob('leaf', { command: 'echo "I am $BELFRY_JOB_PARAMETER"' });
  const spawn = JSON.stringify({ spawn: ['east', 'west'].map((parameter) => ({ job: 'leaf', parameter })) });
  await belfry.putJob('trunk', { command: `[ $BELFRY_ATTEMPT != 1 ] || echo '${spawn}' > $BELFRY_RESULT` });
  await belfry.putJob('later', { command: 'false', after: ['trunk'] });
  const page = await belfry.open(t, `runs/${await belfry.submit('trunk')}`);
  const node = (graph, text) => page.locator(`svg[aria-label="${graph}"] a`).filter({ hasText: text });
  await node('Workflow', 'later: failed').waitFor();
  await node('Task tree', 'west').click();
  await see(page.getByRole('log'), 'I am west');
  assert.equal(await node('Task tree', '').count(), 3);
});

test('names, parameters and logs are text', async (t) => {
  const name = '<img src=x onerror=alert(1)> #?%41 夜';
  await belfry.putJob(name, {
    command: 'printf "\\033[31m%s\\033[0m" "$BELFRY_JOB_PARAMETER"',
    description: '<b>bold</b>',
  });
  await belfry.submit(name, { parameter: '<script>alert(2)</script>' });
  const page = await belfry.open(t, 'jobs');
  await follow(page, name);
  await see(page.locator('dl'), '<b>bold</b>');
  await row(page, 'succeeded').getByRole('link').click();
  await see(page.getByRole('log'), 'alert');
  assert.equal(await page.getByRole('log').textContent(), '<script>alert(2)</script>');
  assert.equal(await page.locator('main :is(img, script, b)').count(), 0);
  const policy = (await fetch(belfry.url)).headers.get('content-security-policy');
  assert.match(policy, /^default-src 'none'; script-src 'self';/);
});

test('the keyboard finds one of many jobs, and the theme is remembered', async (t) => {
  const jobs = Array.from({ length: 250 }, (_, index) => ({
    jobName: `many-${1000 + index}`,
    command: 'true',
  }));
  await belfry.call('POST', 'apply', { jobs });
  const page = await belfry.open(t, '');
  await see(page, 'Needs attention');
  await page.keyboard.type('gj');
  await follow(page, 'Next page');
  await see(page, 'First page');
  assert.equal(await page.locator('tbody tr').count(), 100);
  await page.keyboard.type('/many-124');
  await waitFor('the search', async () => (await page.locator('tbody tr').count()) === 10);
  assert.match(page.url(), /#\/jobs\?search=many-124$/);
  await page.keyboard.press('Enter');
  await page.keyboard.type('jjk');
  await page.keyboard.press('Enter');
  await see(page.locator('h1'), 'many-1241');

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await press(page, 'Theme: auto');
  const light = await background();
  await press(page, 'Theme: light');
  await page.reload();
  await see(page, 'Theme: dark');
  assert.notEqual(await background(), light);
});

test('live updates leave the focus on its row and a selection in the log', async (t) => {
  await belfry.putJob('talker', {
    command: `echo first; ${belfry.gate('more')}; echo second`,
    overlap: 'allow',
  });
  const id = await belfry.submit('talker');
  const page = await belfry.open(t, 'runs?job=talker');
  await see(page, 'running');
  await page.keyboard.type('j');
  await belfry.submit('talker');
  await waitFor('another row', async () => (await page.locator('tbody tr').count()) === 2);
  await page.keyboard.press('Enter');
  await see(page, id);
  await see(page.getByRole('log'), 'first');
  await page
    .getByRole('log')
    .evaluate(({ firstChild }) => getSelection().setBaseAndExtent(firstChild, 0, firstChild, 5));
  await writeFile(`${belfry.folder}/more`, '');
  await see(page.getByRole('log'), 'second');
  assert.equal(await page.evaluate(() => String(getSelection())), 'first');
  await belfry.call('DELETE', 'jobs/talker');
  await follow(page, 'talker');
  await see(page.locator('h1'), 'deleted');
});

test('a page says when the scheduler is gone, and goes on when it is back', async (t) => {
  const page = await belfry.open(t, 'agents');
  await press(row(page, 'local'), 'Drain');
  await press(page.getByRole('dialog'), 'Drain');
  await see(row(page, 'local'), 'draining');
  await belfry.stop();
  await see(page, 'may be out of date');
  await belfry.restart();
  await page.locator('.banner').waitFor({ state: 'detached' });
  await press(page, 'End drain');
  await see(row(page, 'local'), 'ready');
  await follow(page, 'Cluster');
  await see(row(page, belfry.url), 'leader');
});
