// What an ID token must say. The provider is our own, since a real one issues none that is wrong.

import assert from 'node:assert/strict';
import { createHash, generateKeyPairSync, sign } from 'node:crypto';
import { after, test } from 'node:test';
import { Belfry, listen } from './support.js';

const VERIFIER = 'v'.repeat(43);
const { publicKey, privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
const provider = await listen();
const settings = [
  `oidc_issuer=${provider.url}`,
  'oidc_client_id=belfry',
  'oidc_claim=email',
  'oidc_admins=ops@example.com',
];
const strict = await Belfry.start(...settings);
const trusting = await Belfry.start(...settings, 'oidc_assume_email_verified=true');
after(async () => {
  await Promise.all([strict.close(), trusting.close()]);
  provider.close();
});

let idToken;
provider.on('request', (request, response) => {
  const { url } = provider;
  const description = {
    issuer: url,
    authorization_endpoint: url,
    token_endpoint: `${url}/token`,
    jwks_uri: `${url}/keys`,
  };
  const answers = {
    '/token': { id_token: idToken },
    '/keys': { keys: [publicKey.export({ format: 'jwk' })] },
  };
  response.end(JSON.stringify(answers[request.url] ?? description));
});

async function signOn(belfry, claims) {
  const now = Math.floor(Date.now() / 1000);
  const nonce = createHash('sha256').update(`nonce ${VERIFIER}`).digest('base64url');
  const usual = {
    iss: provider.url,
    aud: 'belfry',
    sub: '1',
    exp: now + 7200,
    nonce,
    email: 'ops@example.com',
  };
  const parts = [{ alg: 'RS256' }, { ...usual, email_verified: true, ...claims }];
  const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.');
  idToken = `${signed}.${sign('sha256', Buffer.from(signed), privateKey).toString('base64url')}`;
  const body = JSON.stringify({ code: 'any', verifier: VERIFIER, redirectUri: belfry.url });
  return fetch(`${belfry.url}/api/v1/sso/finish`, { method: 'POST', body });
}

test('an address counts only if the provider has verified it', async () => {
  for (const [said, statuses] of [
    [true, [200, 200]],
    ['true', [200, 200]],
    [false, [403, 403]],
    ['false', [403, 403]],
    [undefined, [403, 200]],
  ]) {
    const answers = [
      await signOn(strict, { email_verified: said }),
      await signOn(trusting, { email_verified: said }),
    ];
    assert.deepEqual(
      answers.map(({ status }) => status),
      statuses,
      String(said),
    );
  }
  const refusal = await (await signOn(strict, { email_verified: undefined })).json();
  assert.match(refusal.detail, /oidc_assume_email_verified/);
});

test('a token for later or for another client logs nobody in', async () => {
  for (const [claims, status] of [
    [{ nbf: Math.floor(Date.now() / 1000) + 3600 }, 401],
    [{ nbf: Math.floor(Date.now() / 1000) }, 200],
    [{ azp: 'other' }, 401],
    [{ aud: ['belfry', 'other'] }, 401],
    [{ aud: ['belfry', 'other'], azp: 'belfry' }, 200],
  ]) {
    assert.equal((await signOn(strict, claims)).status, status, JSON.stringify(claims));
  }
});

test('a claim gives a role in some groups', async (t) => {
  const teams = await Belfry.start(
    ...settings.slice(0, 2),
    'oidc_admins=ops',
    'oidc_group_admins=red, blue-devs=blue',
    'oidc_group_guests=/staff=red',
  );
  t.after(() => teams.close());
  for (const [groups, meant] of [
    [
      ['red', 'ops'],
      ['admin', []],
    ],
    [
      ['blue-devs', 'red', '/staff'],
      ['admin', ['blue', 'red']],
    ],
    [['/staff'], ['guest', ['red']]],
  ]) {
    const headers = await (await signOn(teams, { groups })).json();
    const caller = await (await fetch(`${teams.url}/api/v1/whoami`, { headers })).json();
    assert.deepEqual([caller.role, caller.groups], meant);
    assert.equal((await fetch(`${teams.url}/api/v1/tokens`, { headers })).ok, caller.groups.length === 0);
  }
  assert.equal((await signOn(teams, { groups: ['blue'] })).status, 403);
});

test('logging out ends a session', async () => {
  const headers = await (await signOn(strict, {})).json();
  assert.equal((await fetch(`${strict.url}/api/v1/logout`, { method: 'POST', headers })).status, 204);
  assert.equal((await fetch(`${strict.url}/api/v1/whoami`, { headers })).status, 401);
});
