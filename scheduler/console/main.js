// Shows the page that the address names, and keeps it current.

import { currentRoute, href } from './lib/address.js';
import { hasToken, messageOf, Refusal } from './lib/api.js';
import { ignoreSecondClicks } from './lib/clicks.js';
import { findAll, h, render } from './lib/dom.js';
import { listenToKeys } from './lib/keys.js';
import { watch } from './lib/live.js';
import { caller, finishSignOn, identify } from './lib/session.js';
import { accountsPage, tokensPage } from './pages/access.js';
import { agentPage } from './pages/agent.js';
import { agentsPage } from './pages/agents.js';
import { alertsPage } from './pages/alerts.js';
import { appsPage } from './pages/apps.js';
import { auditPage } from './pages/audit.js';
import { calendarsPage } from './pages/calendars.js';
import { clusterPage } from './pages/cluster.js';
import { forecastPage } from './pages/forecast.js';
import { gridPage } from './pages/grid.js';
import { groupsPage } from './pages/groups.js';
import { jobEditorPage } from './pages/job-editor.js';
import { jobLogsPage } from './pages/job-logs.js';
import { jobPage } from './pages/job.js';
import { jobsPage } from './pages/jobs.js';
import { liteJobPage } from './pages/lite-job.js';
import { litePage } from './pages/lite.js';
import { loginPage } from './pages/login.js';
import { overviewPage } from './pages/overview.js';
import { resourcesPage } from './pages/resources.js';
import { runPage } from './pages/run.js';
import { runsPage } from './pages/runs.js';
import { secretsPage } from './pages/secrets.js';
import { usagePage } from './pages/usage.js';
import { resumeDialogs, suspendDialogs } from './parts/dialogs.js';
import { frame } from './parts/frame.js';
import { card, heading } from './parts/widgets.js';

/** @type {Map<string, (route: Route) => Promise<Shown>>} */
const PAGES = new Map([
  ['', overviewPage],
  ['jobs', jobsPage],
  ['new-job', jobEditorPage],
  ['jobs/NAME', jobPage],
  ['jobs/NAME/edit', jobEditorPage],
  ['jobs/NAME/logs', jobLogsPage],
  ['jobs/NAME/grid', gridPage],
  ['runs', runsPage],
  ['runs/NAME', runPage],
  ['forecast', forecastPage],
  ['apps', appsPage],
  ['agents', agentsPage],
  ['agents/NAME', agentPage],
  ['usage', usagePage],
  ['cluster', clusterPage],
  ['lite', litePage],
  ['lite/NAME', liteJobPage],
  ['alerts', alertsPage],
  ['groups', groupsPage],
  ['resources', resourcesPage],
  ['calendars', calendarsPage],
  ['secrets', secretsPage],
  ['accounts', accountsPage],
  ['tokens', tokensPage],
  ['audit', auditPage],
]);

const [app] = findAll('#app');
/** @type {Shown & {key: string, hash?: string}} */
let shown = { key: '', title: '', view: null };
let latestLoad = 0;

/** @param {string} title @param {string} why @returns {Shown} */
function deadEnd(title, why) {
  return {
    title,
    view: [
      heading(title, null),
      card(null, h('p.empty', {}, why, ' ', h('a', { href: href('') }, 'Go to the overview'))),
    ],
  };
}

async function show(loginProblem = '') {
  const load = ++latestLoad;
  if (!hasToken()) {
    if (shown.key === 'login') return;
    suspendDialogs();
    const login = await loginPage(loginProblem);
    if (load !== latestLoad) return;
    shown = { ...login, key: 'login' };
    return draw(login.view, true);
  }
  const route = currentRoute();
  const [page, key] = [PAGES.get(route.path), `/${route.path}/${route.name}`];
  const hash = location.hash;
  let [next, problem] = [shown, ''];
  try {
    await identify();
    if (!shown.isFixed || shown.hash !== hash) {
      next = {
        ...(page ? await page(route) : deadEnd('No such page', 'Nothing has this address.')),
        key,
        hash,
      };
    }
  } catch (error) {
    const status = error instanceof Refusal ? error.status : 400;
    const title = { 400: 'This cannot be shown', 403: 'Not allowed', 404: 'Not found' }[status];
    if (title) next = { ...deadEnd(title, `${messageOf(error)}.`), key };
    else problem = `${messageOf(error)} This page may be out of date; trying again…`;
    if (!title && shown.key !== key) next = { key, title: 'No answer', view: null };
  }
  if (load !== latestLoad) return;
  const [isNew, hasLoggedIn] = [shown.key !== key, shown.key === 'login'];
  shown = next;
  draw(frame(h('div.page', { key }, shown.view), problem), isNew);
  if (hasLoggedIn && caller()) resumeDialogs();
}

/** @param {View} view @param {boolean} isNew */
function draw(view, isNew) {
  document.title = `${shown.title} · Belfry`;
  render(app, view);
  if (!isNew) return;
  findAll('main, .login input')[0]?.focus({ preventScroll: true });
  scrollTo(0, history.state?.scrollY ?? 0);
}

/** The pager is at the end of its list, and the next page is read from its start. */
function scrollToList() {
  const top = findAll('.card:has(.pager)')[0]?.getBoundingClientRect().top ?? -scrollY;
  if (top < 0) scrollTo(0, scrollY + top < innerHeight / 2 ? 0 : scrollY + top);
}

addEventListener('hashchange', async ({ oldURL }) => {
  for (const dialog of document.querySelectorAll('dialog')) dialog.remove();
  const [{ query }, before] = [currentRoute(), currentRoute(new URL(oldURL).hash)];
  for (const box of document.querySelectorAll('input')) {
    if (box.closest('.toolbar')) box.value = query[box.name] ?? '';
  }
  const keyBefore = shown.key;
  await show();
  if (shown.key !== keyBefore) return;
  if (query.shard !== before.query.shard || query.attempt !== before.query.attempt)
    findAll('.card:has(log-view)')[0]?.scrollIntoView({ block: 'nearest' });
  else if (query.cursor !== before.query.cursor) scrollToList();
});
// A page is drawn only after its data has come, which is too late for the browser to restore this.
history.scrollRestoration = 'manual';
addEventListener('click', () => history.replaceState({ scrollY }, ''), { capture: true });
await show(await finishSignOn().then(() => '', messageOf));
addEventListener('refresh', () => show());
addEventListener('tokenchange', () => show());
listenToKeys();
ignoreSecondClicks();
watch(show);
