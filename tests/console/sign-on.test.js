// Single sign-on, against a real OpenID provider.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import Provider from 'oidc-provider';
import { Belfry, follow, listen, press, row, see } from './support.js';

const GROUPS = { operator: ['staff', 'ops'], reader: ['staff'], visitor: [] };
const SECRET = 'a secret: with +&% in it';

const server = await listen();
const belfry = await Belfry.start(
  `oidc_issuer=${server.url}`,
  'oidc_client_id=belfry',
  `oidc_client_secret=${SECRET}`,
  'oidc_admins=ops',
  'oidc_guests=staff',
);
const provider = new Provider(server.url, {
  clients: [{ client_id: 'belfry', client_secret: SECRET, redirect_uris: [`${belfry.url}/`] }],
  claims: { profile: ['preferred_username', 'groups'], email: ['email'] },
  findAccount: (_, id) => ({
    accountId: id,
    claims: () => ({ sub: id, preferred_username: id, groups: GROUPS[id] }),
  }),
});
server.on('request', provider.callback());
after(async () => {
  await belfry.close();
  server.close();
});
await belfry.putJob('report', { command: 'true' });

async function signOn(t, name) {
  const page = await belfry.open(t, 'jobs/report', { token: null });
  await press(page, 'Use single sign-on');
  await page.locator('[name=login]').fill(name);
  await page.locator('[name=password]').fill('any');
  await press(page, 'Sign-in');
  await press(page, 'Continue');
  return page;
}

test('an admin lands on the page that was asked for, and is named in the audit trail', async (t) => {
  const page = await signOn(t, 'operator');
  await press(page, 'Disable');
  assert.equal(page.url(), `${belfry.url}/#/jobs/report`);
  await follow(page, 'Audit');
  await see(row(page, 'disable'), 'sso:operator');
});

test('the groups decide who only reads, and who stays out', async (t) => {
  await see(await signOn(t, 'reader'), 'sso:reader (read only)');
  await see(await signOn(t, 'visitor'), 'none is in oidc_admins, oidc_operators');
});

test('an answer that was not asked for logs nobody in', async (t) => {
  const page = await belfry.open(t, '', { token: null });
  await page.goto(`${belfry.url}/?code=theirs&state=theirs`);
  await see(page, 'was not begun in this tab');
  const body = JSON.stringify({ code: 'made-up', verifier: 'v'.repeat(43), redirectUri: `${belfry.url}/` });
  assert.equal((await fetch(`${belfry.url}/api/v1/sso/finish`, { method: 'POST', body })).status, 401);
});
