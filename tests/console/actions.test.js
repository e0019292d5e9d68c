// What the console does is what was meant.
import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { after, test } from 'node:test';
import { Belfry, fill, follow, logIn, press, row, see, waitFor } from './support.js';

const belfry = await Belfry.start();
after(() => belfry.close());

/** With time between its clicks for the page to change, as a person's has. */
async function doubleClick(page, button, hasActed) {
  const { x, y } = await button.boundingBox();
  await button.click();
  await hasActed();
  // Firefox's driver cannot be told that a click is the second.
  const clickAgain = ([x, y]) =>
    document.elementFromPoint(x, y).dispatchEvent(new MouseEvent('click', { detail: 2, bubbles: true }));
  await page.evaluate(clickAgain, [x + 10, y + 10]);
}

/** The scheduler acts on the next POST, and its answer never arrives. */
const loseNextAnswer = (page) =>
  page.evaluate(() => {
    const real = fetch;
    globalThis.fetch = async (url, request) => {
      const response = await real(url, request);
      if (request.method !== 'POST') return response;
      globalThis.fetch = real;
      throw new TypeError('lost');
    };
  });

test('typing into a masked secret or variable replaces it', async (t) => {
  await belfry.call('PUT', 'secrets/db', { value: 'old' });
  const job = {
    command: '[ "$DB $API_KEY" = "pasted typed" ]',
    secrets: { DB: 'db' },
    env: { API_KEY: 'old' },
  };
  await belfry.putJob('masked', job);
  const page = await belfry.open(t, 'secrets');
  await press(row(page, 'db'), 'Edit');
  await page.getByLabel('Value').click();
  await page.keyboard.type('pasted');
  await press(page, 'Save');
  await page.getByRole('dialog').waitFor({ state: 'detached' });
  await page.goto(`${belfry.url}/#/jobs/masked/edit`);
  await page.getByLabel('Variables').click();
  await page.keyboard.press('Backspace');
  await page.keyboard.type('typed');
  await press(page, 'Save');
  await see(page, 'API_KEY=******');
  await belfry.reaches(await belfry.submit('masked'), 'succeeded');
});

test('a double click or a lost answer acts once', async (t) => {
  await belfry.putJob('once', { command: 'true' });
  const page = await belfry.open(t, 'jobs/once');
  await press(page, 'Run now');
  await loseNextAnswer(page);
  await press(page.getByRole('dialog'), 'Run');
  await see(page, 'It may have done this all the same.');
  await press(page.getByRole('dialog'), 'Run');
  await see(page.locator('h1'), 'succeeded');
  const [{ id }, ...others] = (await belfry.get('runs?job=once')).items;
  assert.deepEqual(others, []);

  await loseNextAnswer(page);
  await press(page, 'Run again');
  await see(page, 'This run was repeated as');
  assert.equal((await belfry.get('runs?job=once')).items[0].retryOf, id);

  await follow(page, 'once');
  const button = (name) => page.getByRole('button', { name });
  await doubleClick(page, button('Disable'), () => button('Enable').waitFor());
  await press(page, 'Delete');
  await page.getByRole('dialog').waitFor();
  assert.equal((await belfry.get('jobs/once')).disabled, true);
});

test('dead letters obey their filter, and bulk actions say how many', async (t) => {
  await belfry.putJob('dead', { command: 'false', retry: { maxAttempts: 1 } });
  for (const tenant of ['a', 'a', 'a', 'b'])
    await belfry.reaches(await belfry.submit('dead', { tenant }), 'failed');
  const page = await belfry.open(t, 'runs?list=dead&tenant=a');
  const rowsAre = (count) =>
    waitFor('the rows', async () => (await page.locator('tbody tr').count()) === count);
  await rowsAre(3);
  await doubleClick(page, page.getByRole('button', { name: 'Dismiss', exact: true }).first(), () =>
    rowsAre(2),
  );
  await press(page, 'Dismiss all');
  await press(page.getByRole('dialog', { name: 'Dismiss 2 dead letters?' }), 'Dismiss all');
  await see(page, 'No dead letter matches.');
  assert.deepEqual(
    (await belfry.get('dead-letters')).items.map(({ tenant }) => tenant),
    ['b'],
  );
});

test('a stale form does not overwrite a job that was made again, and retries have controls', async (t) => {
  await belfry.putJob('remade', { command: 'echo first' });
  const page = await belfry.open(t, 'jobs/remade/edit');
  await fill(page, { Attempts: '4', 'First pause': 'soon', Timeout: '1h' });
  await belfry.call('DELETE', 'jobs/remade');
  await belfry.putJob('remade', { command: 'echo second' });
  await press(page, 'Save');
  await page.getByLabel('First pause').and(page.locator('[aria-invalid]')).waitFor();
  await fill(page, { 'First pause': '30s' });
  await press(page, 'Save');
  await see(page, 'has changed since');
  await page.reload();
  await press(page, 'Save');
  await see(page, '4 attempts, exponential 30s');
  const { command, timeout } = await belfry.get('jobs/remade');
  assert.deepEqual([command, timeout], ['echo second', '1h']);
});

test('typing outlasts Back and the end of a login, and a new role needs no reload', async (t) => {
  await belfry.call('PUT', 'accounts/some', { role: 'admin', password: 'first password' });
  const page = await belfry.open(t, 'jobs', { token: null });
  await logIn(page, 'some', 'wrong');
  await see(page, 'The user name or the password is wrong.');
  await logIn(page, 'some', 'first password');
  await press(page, 'New job');
  await fill(page, { Name: 'typed', Command: 'a long line' });
  await page.goBack();
  await press(page, 'New job');
  assert.equal(await page.getByLabel('Command', { exact: true }).inputValue(), 'a long line');

  await follow(page, 'Tokens');
  await press(page, 'New token');
  await fill(page.getByRole('dialog'), { Name: 'made', Groups: 'all' });
  await belfry.call('PUT', 'accounts/some', { role: 'admin', password: 'second password' });
  await page.getByRole('button', { name: 'Log in' }).waitFor();
  await logIn(page, 'some', 'second password');
  await press(page, 'Create token');
  await press(page, 'Copy');
  await see(page, 'Copied');
  assert.deepEqual((await belfry.get('tokens/made')).groups, []);

  await press(page, 'Done');
  await belfry.call('PUT', 'accounts/some', { role: 'guest' });
  await see(page, '(read only)');

  // The next person at this tab gets none of it.
  await belfry.call('DELETE', 'accounts/some');
  await page.getByRole('button', { name: 'Log in' }).waitFor();
  await logIn(page, 'root', 'pwd');
  await follow(page, 'Jobs');
  await press(page, 'New job');
  assert.equal(await page.getByLabel('Command', { exact: true }).inputValue(), '');
});

test('an app is uploaded, and an alert for one job takes the defaults', async (t) => {
  await writeFile(`${belfry.folder}/my script.sh`, '#!/bin/sh\ntrue\n');
  const page = await belfry.open(t, 'apps');
  await press(page, 'Upload');
  await fill(page.getByRole('dialog'), { Name: 'uploaded' });
  await page.getByLabel('File').setInputFiles(`${belfry.folder}/my script.sh`);
  await press(page.getByRole('dialog'), 'Upload');
  await row(page, 'uploaded').waitFor();
  await belfry.putJob('own', { appName: 'uploaded' });
  await belfry.reaches(await belfry.submit('own'), 'succeeded');

  await follow(page, 'Alerts');
  await press(page, 'New alert');
  await fill(page.getByRole('dialog'), {
    Name: 'one',
    'Its settings': 'webhook.url=http://127.0.0.1:9/',
    'Only for the job': 'own',
  });
  await press(page, 'Create alert');
  await see(row(page, 'one'), 'own');
});
