// Reading, following and searching logs.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { after, test } from 'node:test';
import { Belfry, fill, follow, press, see } from './support.js';

const belfry = await Belfry.start();
after(() => belfry.close());

test('the error is in view, a progress bar is one line, and a search covers all that was kept', async (t) => {
  const command = String.raw`echo early needle; seq 3000000; printf '10%%\r50%%\r100%%\r\n'; echo the error; exit 1`;
  await belfry.putJob('long', { command, shardingTotalCount: 1 });
  const id = await belfry.submit('long');
  await belfry.reaches(id, 'failed');
  const page = await belfry.open(t, `runs/${id}`, { viewport: { width: 1280, height: 800 } });
  const log = page.getByRole('log');
  await see(log, 'the error');
  assert.ok((await log.textContent()).endsWith('3000000\n100%\nthe error\n'));
  const isEndInView = (box) =>
    box.getBoundingClientRect().bottom <= innerHeight &&
    box.scrollHeight - box.scrollTop - box.clientHeight < 2;
  assert.ok(await log.evaluate(isEndInView));
  await see(page.getByRole('status'), /MiB of this log are gone/);

  await fill(page, { 'Search the whole log': 'NEEDLE' });
  await see(log, '1: early needle');
  await follow(page, 'long');
  await fill(page, { 'Text in the logs of its runs': 'needle' });
  await press(page, 'Search logs');
  await follow(page, id);
  await see(page.getByRole('status'), 'Found in 1 line.');
});

test('a followed log can be paused, and goes on after the scheduler has crashed', async (t) => {
  const command = `echo one; ${belfry.gate('two')}; echo two; ${belfry.gate('three')}; echo three; ${belfry.gate('end')}`;
  await belfry.putJob('followed', { command });
  const id = await belfry.submit('followed');
  const page = await belfry.open(t, `runs/${id}`);
  const log = page.getByRole('log');
  await see(log, 'one');
  await press(page, 'Pause');
  await writeFile(`${belfry.folder}/two`, '');
  await see((await belfry.open(t, `runs/${id}`)).getByRole('log'), 'two');
  assert.equal(await log.textContent(), 'one\n');
  await press(page, 'Resume');
  await see(log, 'two');

  await Promise.all([once(belfry.process, 'exit'), belfry.process.kill('SIGKILL')]);
  await see(page.getByRole('status'), 'broke off');
  assert.equal(await log.textContent(), 'one\ntwo\n');
  await belfry.restart();
  await writeFile(`${belfry.folder}/three`, '');
  await see(log, 'three');
  await writeFile(`${belfry.folder}/end`, '');
  await belfry.reaches(id, 'succeeded');
});
