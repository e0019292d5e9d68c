import { get, messageOf } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { logIn, startSignOn } from '../lib/session.js';
import { notify } from '../parts/dialogs.js';
import { form } from '../parts/form.js';
import { brand } from '../parts/frame.js';

/** @type {Field[]} */
const FIELDS = [
  { name: 'username', label: 'User name', required: true, wide: true },
  { name: 'password', label: 'Password', kind: 'password', required: true, wide: true },
];

/** @param {string} problem @returns {Promise<Shown>} */
export async function loginPage(problem) {
  const { enabled } = await get('sso').catch(() => ({}));
  const onclick = () => startSignOn().catch((error) => notify(messageOf(error), 'bad'));
  const view = h(
    'div.login.card',
    { key: 'login' },
    brand(),
    problem && h('p.banner.bad', { role: 'alert' }, problem),
    form({ fields: FIELDS, verb: 'Log in', submit: logIn }),
    enabled && h('button', { onclick }, 'Use single sign-on'),
  );
  return { title: 'Log in', view };
}
