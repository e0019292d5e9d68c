// Who is logged in, by password or through the sign-on provider.

import { get, hasToken, request, send, setToken } from './api.js';
import { claimDrafts, forgetDrafts } from './drafts.js';

const SIGN_ON = 'belfry.signOn';
/** @type {Caller | null} */
let known = null;

addEventListener('tokenchange', () => (known = null));

export const caller = () => known;
export const mayWrite = () => known?.role === 'admin';
export const mayOperate = () => mayWrite() || known?.role === 'operator';
export const seesAllGroups = () => known?.groups.length === 0;

/** Asked for each page, since an admin may change the caller's role or groups at any time. */
export async function identify() {
  known = hasToken() ? await get('whoami') : null;
  if (known && claimDrafts(known.name)) {
    for (const dialog of document.querySelectorAll('dialog')) dialog.remove();
  }
}

/** @param {Fields} login */
export async function logIn({ username, password }) {
  const response = await request('login', {
    method: 'POST',
    body: JSON.stringify({ username, password }),
  }).catch((error) => {
    throw error.status === 401 ? new Error('The user name or the password is wrong.') : error;
  });
  setToken((await response.json()).accessToken);
}

const redirectUri = () => location.origin + location.pathname;

export async function startSignOn() {
  const { url, state, verifier } = await send('POST', 'sso/start', { redirectUri: redirectUri() });
  sessionStorage.setItem(SIGN_ON, JSON.stringify({ state, verifier, hash: location.hash }));
  location.assign(url);
}

/** Does nothing unless the provider has just sent the browser back. */
export async function finishSignOn() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has('state')) return;
  const begun = JSON.parse(sessionStorage.getItem(SIGN_ON) ?? '{}');
  sessionStorage.removeItem(SIGN_ON);
  history.replaceState(null, '', location.pathname + (begun.hash ?? ''));
  if (begun.state !== answer.get('state'))
    throw new Error('This sign-on was not begun in this tab. Try again.');
  if (answer.has('error'))
    throw new Error(`The provider said: ${answer.get('error_description') ?? answer.get('error')}`);
  const proof = { code: answer.get('code'), verifier: begun.verifier, redirectUri: redirectUri() };
  setToken((await send('POST', 'sso/finish', proof)).accessToken);
}

/** The browser forgets the token at once, also if no scheduler answers. */
export function logOut() {
  const ended = request('v1/logout', { method: 'POST', keepalive: true });
  forgetDrafts();
  setToken(null);
  return ended;
}
