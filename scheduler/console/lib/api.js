// Calls to the scheduler. URLs are relative, so a proxy may serve the console below a path.

const TOKEN = 'belfry.token';
let clockOffsetMs = 0;

export class Refusal extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const hasToken = () => localStorage.getItem(TOKEN) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) localStorage.removeItem(TOKEN);
  else localStorage.setItem(TOKEN, token);
  dispatchEvent(new Event('tokenchange'));
}

// Another tab has logged in or out.
addEventListener('storage', ({ key }) => key === TOKEN && dispatchEvent(new Event('tokenchange')));

/** The scheduler's time, so that "5 s ago" is true on a machine whose clock is not. */
export const now = () => Date.now() + clockOffsetMs;

/** @param {string | string[]} path An array's parts are escaped. @param {Query} query */
export function withQuery(path, query = {}) {
  // A browser would take such a name for a step in the path.
  if (Array.isArray(path) && path.some((part) => /^\.\.?$/.test(part)))
    throw new Error('A name cannot be . or ..');
  const given = Object.entries(query).filter(([, value]) => (value ?? '') !== '');
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return (Array.isArray(path) ? path.map(encodeURIComponent).join('/') : path) + (search && `?${search}`);
}

/** @param {string} url @param {RequestInit} request */
export async function request(url, request = {}) {
  const token = localStorage.getItem(TOKEN);
  const headers = { ...request.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${url}`, { ...request, headers, cache: 'no-store' }).catch(() => {
    const doubt = request.method && url !== 'login' ? ' It may have done this all the same.' : '';
    throw new Refusal(0, `The scheduler does not answer.${doubt}`);
  });
  const offsetMs = Date.parse(response.headers.get('date') ?? '') - Date.now();
  clockOffsetMs = Math.abs(offsetMs) > 3000 ? offsetMs : 0;
  if (response.ok) return response;
  if (response.status === 401 && token && token === localStorage.getItem(TOKEN)) setToken(null);
  const text = await response.text();
  const isProblem = response.headers.get('content-type')?.includes('problem+json');
  throw new Refusal(response.status, isProblem ? JSON.parse(text).detail : text || `HTTP ${response.status}`);
}

/** @param {string | string[]} path @param {Query} [query] @param {AbortSignal} [signal] @returns {Promise<any>} */
export async function get(path, query, signal) {
  return (await request(`v1/${withQuery(path, query)}`, { signal })).json();
}

/**
 * Null for what does not exist, or is not the caller's to see.
 * @param {string | string[]} path @param {Query} [query]
 */
export function getIfAny(path, query) {
  return get(path, query).catch((error) =>
    [403, 404].includes(error.status) ? null : Promise.reject(error),
  );
}

/** @param {string} path @param {Query} [query] @returns {Promise<Fields[]>} */
export async function getAll(path, query) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(path, { ...query, limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

/**
 * @param {string} method @param {string | string[]} path @param {Fields} [body] @param {Record<string, string>} [headers]
 * @returns {Promise<any>}
 */
export async function send(method, path, body = {}, headers = {}) {
  const response = await request(`v1/${withQuery(path)}`, {
    method,
    body: JSON.stringify(body),
    headers: { 'Content-Type': 'application/json', ...headers },
  });
  return response.status === 204 ? null : response.json();
}

/** Has the browser save the answer. A plain link could not carry the token. @param {string} url @param {string} fileName */
export async function download(url, fileName) {
  const href = URL.createObjectURL(await (await request(url)).blob());
  Object.assign(document.createElement('a'), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
