// All that is on show follows from the address, so Back, reloading and links just work.

/** @typedef {Record<string, string>} Changes An empty value takes its key out. */

/** @param {string} key */
export const get = (key) => new URLSearchParams(location.hash.slice(1)).get(key) ?? "";

/** @param {Changes} changes */
export function link(changes) {
  const values = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) {
    if (value) values.set(key, value);
    else values.delete(key);
  }
  return `#${values}`;
}

/** @param {Changes} changes */
export function go(changes) {
  location.hash = link(changes);
}

/**
 * For small changes, which Back should pass over.
 * @param {Changes} changes
 */
export function amend(changes) {
  history.replaceState(null, "", link(changes));
}
