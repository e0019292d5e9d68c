// Waits on the scheduler for changes. A hidden tab asks nothing, since a browser has few connections to one host.

import { get, hasToken } from './api.js';

const LEAST_PAUSE_MS = 700;

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {() => Promise<void>} onChange Also called every 20 s, and while the scheduler does not answer. */
export async function watch(onChange) {
  let since = '';
  let wait = new AbortController();
  document.addEventListener('visibilitychange', () => wait.abort());
  for (;;) {
    wait = new AbortController();
    let costMs = 0;
    if (!document.hidden && hasToken()) {
      since = (await get('changes', { since }, wait.signal).catch(() => ({ version: '' }))).version;
      const start = performance.now();
      await onChange();
      costMs = performance.now() - start;
    }
    // A page that is costly to load is loaded less often.
    await pause(Math.min(Math.max(LEAST_PAUSE_MS, 5 * costMs), 10_000));
  }
}
