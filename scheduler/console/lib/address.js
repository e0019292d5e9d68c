// All that a page shows follows from the address, so any view can be shared as a link.

import { withQuery } from './api.js';

/** For `#/jobs/NAME/edit`, the path is `jobs/NAME/edit` and the name is apart. @returns {Route} */
export function currentRoute(hash = location.hash) {
  const [path, search] = hash.replace(/^#\/?/, '').split(/\?(.*)/s);
  const [section, name = '', ...rest] = path.split('/');
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return {
      path: [section, name && 'NAME', ...rest].filter(Boolean).join('/'),
      name: decodeURIComponent(name),
      query,
    };
  } catch {
    return { path: section, name: '', query };
  }
}

/** @param {string | string[]} path @param {Query} [query] */
export const href = (path, query) => `#/${withQuery(path, query)}`;

/** The present page with other options, from its first row unless a cursor is among them. @param {Query} changes */
export function hrefWith(changes) {
  return withQuery(location.hash.split('?')[0] || '#/', {
    ...currentRoute().query,
    cursor: null,
    ...changes,
  });
}

/** @param {string | string[]} path @param {Query} [query] */
export function go(path, query) {
  location.hash = href(path, query);
}

/** Shows the present page's data afresh. */
export function refresh() {
  dispatchEvent(new Event('refresh'));
}
