// A scheduler of its own and a browser for each file of tests. `tests/e2e/console.rs` runs them.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import { chromium, firefox } from 'playwright-core';

const BINARY = process.env.BELFRY_BINARY ?? 'target/debug/belfry';
const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 60_000);

export async function waitFor(what, look) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await pause(50)) {
    const found = await look();
    if (found) return found;
  }
  assert.fail(`waited in vain for ${what}`);
}

export async function listen(server = createServer()) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return Object.assign(server, { url: `http://127.0.0.1:${server.address().port}` });
}

/** Neither may reach anything but loopback. */
function launchBrowser() {
  if (process.env.BROWSER_UNDER_TEST === 'firefox') {
    const closedProxy = {
      'network.proxy.type': 1,
      'network.proxy.socks': '127.0.0.1',
      'network.proxy.socks_port': 9,
    };
    return firefox.launch({
      // This channel drives a stock Firefox, over WebDriver BiDi.
      channel: 'moz-firefox',
      executablePath: process.env.FIREFOX ?? '/usr/bin/firefox-esr',
      firefoxUserPrefs: {
        ...closedProxy,
        'network.proxy.socks_remote_dns': true,
        'network.proxy.failover_direct': false,
        'network.proxy.allow_bypass': false,
      },
    });
  }
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? '/usr/bin/chromium',
    args: ['--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  });
}

export class Belfry {
  static async start(...settings) {
    const belfry = new Belfry();
    belfry.folder = await mkdtemp(join(tmpdir(), 'belfry-console-'));
    belfry.settings = [
      `data_dir=${belfry.folder}/data`,
      'http_port=0',
      'agent_cpu=2',
      'agent_memory_mb=4096',
      ...settings,
    ];
    await belfry.restart();
    belfry.browser = await launchBrowser();
    return belfry;
  }

  async restart() {
    const options = { cwd: this.folder, env: { ...process.env, no_proxy: '*' } };
    const flags = this.settings.flatMap((pair) => ['--set', pair]);
    this.process = spawn(
      join(BINARY.startsWith('/') ? '' : process.cwd(), BINARY),
      ['scheduler', ...flags],
      options,
    );
    let log = '';
    for (const stream of [this.process.stdout, this.process.stderr])
      stream.on('data', (data) => (log += data));
    this.url = await waitFor('the scheduler to listen', () => {
      assert.equal(this.process.exitCode, null, log);
      return /listening on (\S+),/.exec(log)?.[1];
    });
    this.settings.push(`http_port=${new URL(this.url).port}`);
    const login = await fetch(`${this.url}/api/login`, {
      method: 'POST',
      body: '{"username":"root","password":"pwd"}',
    });
    this.token = (await login.json()).accessToken;
  }

  async stop() {
    if (this.process.exitCode === null)
      await Promise.all([once(this.process, 'exit'), this.process.kill('SIGINT')]);
  }

  async close() {
    await this.browser.close();
    await this.stop();
    await rm(this.folder, { recursive: true, maxRetries: 5 });
  }

  async call(method, path, body) {
    const request = { method, headers: { accessToken: this.token }, body: body && JSON.stringify(body) };
    const response = await fetch(`${this.url}/api/v1/${path}`, request);
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path}: ${text}`);
    return text && JSON.parse(text);
  }

  get = (path) => this.call('GET', path);
  putJob = (name, job) => this.call('PUT', `jobs/${encodeURIComponent(name)}`, job);
  submit = async (name, run = {}) =>
    (await this.call('POST', `jobs/${encodeURIComponent(name)}/runs`, run)).id;
  reaches = (id, state) =>
    waitFor(`a run to be ${state}`, async () => (await this.get(`runs/${id}`)).state === state);

  /** A shell line that waits until the test writes this file. */
  gate = (name) => `until [ -e ${this.folder}/${name} ]; do sleep 0.05; done`;

  /** A page in a fresh profile. The test fails on any script error or breach of the content policy. */
  async open(test, path, { token = this.token, ...options } = {}) {
    const context = await this.browser.newContext({
      viewport: { width: 1360, height: 860 },
      timezoneId: 'UTC',
      ...options,
    });
    const [page, faults] = [await context.newPage(), []];
    page.setDefaultTimeout(PATIENCE_MS);
    page.on('pageerror', (error) => faults.push(error.message));
    page.on(
      'console',
      (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()),
    );
    test.after(async () => {
      await context.close();
      assert.deepEqual(faults, []);
    });
    if (token) {
      await page.goto(`${this.url}/healthz`);
      await page.evaluate((token) => localStorage.setItem('belfry.token', token), token);
    }
    await page.goto(`${this.url}/#/${path}`);
    return page;
  }
}

export const press = (within, name) => within.getByRole('button', { name, exact: true }).click();
export const follow = (within, name) => within.getByRole('link', { name, exact: true }).first().click();
export const see = (within, text) => within.getByText(text).first().waitFor();
export const row = (page, text) => page.getByRole('row').filter({ hasText: text }).first();

export async function fill(within, values) {
  for (const [label, text] of Object.entries(values))
    await within.getByLabel(label, { exact: true }).fill(text);
}

export async function logIn(page, name, password) {
  await fill(page, { 'User name': name, Password: password });
  await press(page, 'Log in');
}

/** Firefox's driver does not tell of downloads, so this reads the file that the page offers. */
export async function downloaded(page, start) {
  await page.evaluate(() => {
    const create = URL.createObjectURL;
    globalThis.offered = new Promise((resolve) => {
      URL.createObjectURL = (blob) => {
        resolve(blob.text());
        return create(blob);
      };
    });
  });
  await start();
  return page.evaluate(() => globalThis.offered);
}
