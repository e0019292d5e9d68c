// Who may see and do what, and the pages that say so.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Belfry, fill, follow, logIn, press, row, see } from './support.js';

const belfry = await Belfry.start();
after(() => belfry.close());

await belfry.call('POST', 'apply', {
  groups: [{ name: 'ours' }],
  apps: [{ appName: 'stock', appURL: 'file:///none.tar' }],
  alerts: [{ name: 'quiet', type: 'WEBHOOK', props: { 'webhook.url': belfry.url }, on: ['agentLost'] }],
  jobs: [
    { jobName: 'our-job', group: 'ours', command: 'false', retry: { maxAttempts: 1 }, cron: '@yearly' },
    { jobName: 'their-job', group: 'theirs', command: 'true' },
  ],
});
const failed = await belfry.submit('our-job');
await belfry.reaches(failed, 'failed');

async function save(page, values, verb) {
  await fill(page.getByRole('dialog'), values);
  await press(page.getByRole('dialog'), verb);
}

test('a guest sees no control that writes, and is refused', async (t) => {
  const page = await belfry.open(t, '', { token: null });
  await logIn(page, 'guest', 'guest');
  await see(page, '(read only)');
  const pages = {
    jobs: 'their-job',
    'jobs/our-job': 'Timeline',
    [`runs/${failed}`]: 'Attempt 1',
    'runs?list=dead': 'used up their retries',
    apps: 'stock',
    agents: 'ready',
    cluster: 'Epoch',
    alerts: 'quiet',
    groups: 'no quota',
    secrets: 'There are no secrets',
    'jobs/our-job/edit': 'Not allowed',
    accounts: 'log in as an admin',
  };
  for (const [path, text] of Object.entries(pages)) {
    await page.goto(`${belfry.url}/#/${path}`);
    await see(page.locator('main'), text);
    const buttons = await page.locator('main button').allTextContents();
    assert.deepEqual(
      buttons.filter((label) => !['Download', 'Pause', 'Search logs'].includes(label)),
      [],
      path,
    );
  }
  const status = await page.evaluate(async () => {
    const headers = { accessToken: localStorage.getItem('belfry.token') };
    return (await fetch('api/v1/jobs/our-job/runs', { method: 'POST', headers })).status;
  });
  assert.equal(status, 403);
  const headers = { accessToken: await page.evaluate(() => localStorage.getItem('belfry.token')) };
  await Promise.all([page.waitForResponse('**/v1/logout'), press(page, 'Log out')]);
  await see(page, 'User name');
  assert.equal((await fetch(`${belfry.url}/api/v1/whoami`, { headers })).status, 401);
});

test('an account sees only its groups, and is logged out when it is deleted', async (t) => {
  const admin = await belfry.open(t, 'accounts');
  await press(admin, 'New account');
  await admin.getByLabel('Role').selectOption('admin');
  await save(admin, { Name: 'team', Groups: 'ours', Password: 'short' }, 'Create account');
  await see(admin, 'Must have 8 to');
  await save(admin, { Password: 'long enough' }, 'Create account');
  await press(row(admin, 'team'), 'Edit');
  await save(admin, { Groups: 'ours, others' }, 'Save');
  await see(row(admin, 'team'), 'others, ours');

  const page = await belfry.open(t, 'jobs', { token: null });
  await logIn(page, 'team', 'long enough');
  await see(page, 'our-job');
  assert.equal(await page.getByText('their-job').count(), 0);
  for (const section of await page.locator('aside nav a').allTextContents()) {
    await follow(page.locator('aside'), section);
    await see(page.locator('h1'), section);
  }
  await press(row(admin, 'team'), 'Delete');
  await press(admin.getByRole('dialog'), 'Delete');
  await see(page, 'User name');
});

test('a token is shown once, and works', async (t) => {
  const page = await belfry.open(t, 'tokens');
  await press(page, 'New token');
  await save(page, { Name: 'robot' }, 'Create token');
  const accessToken = await page.locator('pre.token').textContent();
  await press(page, 'Done');
  const caller = await (await fetch(`${belfry.url}/api/v1/whoami`, { headers: { accessToken } })).json();
  assert.match(caller.name, /robot/);
  await press(page, 'New token');
  await save(page, { Name: 'robot' }, 'Create token');
  await see(page, 'Is taken by another token');
});

test('apps, groups, secrets and alerts are edited without losing what is not shown', async (t) => {
  const page = await belfry.open(t, 'apps');
  await press(row(page, 'stock'), 'Disable');
  await see(row(page, 'stock'), 'disabled');
  await press(row(page, 'stock'), 'Edit');
  await save(page, { URL: 'gopher://x' }, 'Save');
  await page.locator('[name=appURL][aria-invalid]').waitFor();
  await save(page, { URL: 'file:///other.tar' }, 'Save');
  await see(row(page, 'other.tar'), 'disabled');

  await press(row(page, 'stock'), 'Edit');
  await belfry.call('PUT', 'apps/stock', { appURL: 'file:///newer.tar' });
  await save(page, { Script: 'run' }, 'Save');
  await see(page, 'has changed since this form was opened');
  await press(page, 'Cancel');

  await follow(page, 'Groups');
  await press(row(page, 'ours'), 'Edit');
  await save(page, { 'CPU quota': '1.5' }, 'Save');
  await see(row(page, 'ours'), '0 of 1.5');

  await follow(page, 'Secrets');
  await press(page, 'New secret');
  await save(page, { Name: 'key', Value: 'abcdefgh12' }, 'Create secret');
  await press(row(page, 'key'), 'Edit');
  await save(page, { Group: 'ours' }, 'Save');
  await see(row(page, 'key'), 'ours');
  await belfry.putJob('user', { group: 'ours', secrets: { K: 'key' }, command: '[ "$K" = abcdefgh12 ]' });
  await belfry.reaches(await belfry.submit('user'), 'succeeded');

  await follow(page, 'Alerts');
  await press(row(page, 'quiet'), 'Edit');
  await save(page, { 'More dead letters than': '7' }, 'Save');
  await see(page, 'agent lost, dead letters over 7');
  await press(row(page, 'quiet'), 'Test');
  await see(page.locator('.problem'), /answered/);
});
