// What has been typed into a form and not yet saved. It lasts as long as the tab, so Back and a new login keep it.

const DRAFTS = 'belfry.drafts';

/** @typedef {Record<string, {was: string, typed: string}>} Draft By the name of each control that was changed. */

/** @returns {Map<string, Draft>} */
const all = () => new Map(JSON.parse(sessionStorage.getItem(DRAFTS) ?? '[]'));

/** @param {string | undefined} form @returns {Draft} */
export const draftOf = (form) => (form && all().get(form)) || {};

/** @param {string | undefined} form @param {Draft} draft An empty one is forgotten. */
export function keepDraft(form, draft = {}) {
  if (!form) return;
  const drafts = all();
  if (Object.keys(draft).length > 0) drafts.set(form, draft);
  else drafts.delete(form);
  sessionStorage.setItem(DRAFTS, JSON.stringify([...drafts]));
}

/** Forgets those of anyone else. Gives whether there was someone else. @param {string} name */
export function claimDrafts(name) {
  const earlier = sessionStorage.getItem(`${DRAFTS}.of`) ?? name;
  sessionStorage.setItem(`${DRAFTS}.of`, name);
  if (earlier !== name) forgetDrafts();
  return earlier !== name;
}

export const forgetDrafts = () => sessionStorage.removeItem(DRAFTS);
