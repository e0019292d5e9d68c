// Parameters, approvals, files, calendars and the grid.
import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { after, test } from 'node:test';
import { Belfry, downloaded, fill, follow, logIn, press, row, see, waitFor } from './support.js';

const belfry = await Belfry.start();
after(() => belfry.close());

const runsOf = async (job) => (await belfry.call('GET', `runs?job=${job}`)).items;

test('an operator fills in parameters, approves on the overview and downloads a file', async (t) => {
  await belfry.call('PUT', 'accounts/olga', { password: 'abcdefgh', role: 'operator' });
  await belfry.putJob('typed', {
    command: 'echo "$BELFRY_PARAM_ENV $BELFRY_PARAM_DAY" > "$BELFRY_OUTPUT_DIR/<b>.txt"',
    parameters: { env: { enum: ['test', 'prod'], default: 'test' }, day: { type: 'date' } },
    outputFiles: true,
    approval: {},
  });
  const page = await belfry.open(t, 'jobs/typed');
  await page.evaluate(() => localStorage.clear());
  await page.reload();
  await logIn(page, 'olga', 'abcdefgh');
  await press(page, 'Run now');
  assert.equal(await page.getByRole('button', { name: 'Edit' }).count(), 0);
  await page.getByLabel('env').selectOption('prod');
  await fill(page, { day: 'Monday' });
  await press(page, 'Run');
  await see(page, 'Must be a date');
  await fill(page, { day: '2027-01-04' });
  await press(page, 'Run');
  await see(page, 'for someone to approve it');
  await follow(page, 'Overview');
  await press(row(page, 'typed'), 'Approve');
  const [run] = await runsOf('typed');
  await page.goto(`${belfry.url}/#/runs/${run.id}`);
  await see(page, 'by olga');
  const file = await downloaded(page, () => press(row(page, '<b>.txt'), 'Download'));
  assert.equal(String(file), 'prod 2027-01-04\n');
});

test('the grid shows steps by date, and reruns a cell or a day', async (t) => {
  await belfry.putJob('first', { command: 'true', cron: '30 0 * * *', timeZone: 'Asia/Tokyo' });
  await belfry.putJob('second', { command: 'true', after: ['first'] });
  await belfry.call('POST', 'jobs/second/backfill', { from: '2024-01-01', to: '2024-01-02' });
  const ended = async (job) =>
    (await runsOf(job)).filter(({ endedAt, scheduledAt }) => endedAt && scheduledAt < '2025').length;
  await waitFor('the steps', async () => (await ended('second')) === 2);
  const page = await belfry.open(t, 'jobs/second');
  await follow(page, 'By date');
  await row(page, '2024-01-01 00:30').getByRole('button', { name: 'Rerun', exact: true }).last().click();
  await press(page.getByRole('dialog'), 'Rerun');
  await waitFor('the cell', async () => (await ended('second')) === 3);
  await press(row(page, '2024-01-02 00:30'), 'Rerun all');
  await press(page.getByRole('dialog'), 'Rerun all');
  await waitFor('the day', async () => (await ended('second')) === 4);
  assert.equal(await ended('first'), 3);
});

test('an imported calendar moves the preview, and saving a job keeps its pipeline', async (t) => {
  const ics = `${belfry.folder}/bank.ics`;
  await writeFile(
    ics,
    'BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART;VALUE=DATE:20431231\nEND:VEVENT\nEND:VCALENDAR\n',
  );
  const page = await belfry.open(t, 'calendars');
  await press(page, 'Import .ics');
  await fill(page, { Calendar: 'bank' });
  await page.getByLabel('File').setInputFiles(ics);
  await press(page, 'Import');
  await see(row(page, 'bank'), '2043-12-31');

  const kept = {
    approval: {},
    waitFor: { command: 'true', every: '5m' },
    parameters: { n: { type: 'integer', default: 1 } },
  };
  await belfry.putJob('close', {
    command: 'true',
    cron: '0 0 18 L * ?',
    timeZone: 'UTC',
    startAt: '2043-12-05',
    ...kept,
  });
  await page.goto(`${belfry.url}/#/jobs/close/edit`);
  await fill(page, { Calendar: 'bank' });
  await page.getByLabel('On its holidays').selectOption('before');
  await see(page.getByRole('listitem').filter({ hasText: '2043-12-30' }), 'moved for a holiday');
  await press(page, 'Save');
  await see(page, 'on a holiday: before');
  const { approval, waitFor: check, parameters } = await belfry.call('GET', 'jobs/close');
  assert.deepEqual({ approval, waitFor: check, parameters }, kept);
});
