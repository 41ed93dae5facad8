// The address names what is shown, so Back, reloading and links need no other code.

/** @typedef {Record<string, string>} Changes An empty value takes its key out. */

/** @param {string} key */
export const get = (key) => new URLSearchParams(location.hash.slice(1)).get(key) ?? "";

const inDialog = () => Boolean(get("picture") || get("compare"));
const announce = () => dispatchEvent(new PopStateEvent("popstate"));

/** @param {Changes} changes */
export function link(changes) {
  const values = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) {
    if (value) values.set(key, value);
    else values.delete(key);
  }
  return `#${values}`;
}

/**
 * Returns the changes that lead to the start of a view.
 * @param {string} view
 * @param {Changes} changes
 */
export function toView(view, changes = {}) {
  const cleared = ["page", "find", "region", "cause", "picture", "compare", "mark"];
  return { ...Object.fromEntries(cleared.map((key) => [key, ""])), view, ...changes };
}

/**
 * Changes the address without a step in the history, and without showing anything anew.
 * @param {Changes} changes
 */
export const amend = (changes) => history.replaceState(history.state, "", link(changes));

/**
 * Shows another address. A history entry's state counts the steps taken inside the dialog.
 * @param {Changes} changes
 */
export function go(changes) {
  const steps = history.state ?? 0;
  history.pushState(0, "", link(changes));
  if (inDialog()) history.replaceState(steps + 1, "");
  announce();
}

/** Gives a dialog that was opened by its address the view beneath it, for Back to return to. */
export function underlayDialog() {
  if (!inDialog() || history.state) return;
  const address = location.hash;
  amend({ picture: "", compare: "" });
  history.pushState(1, "", address);
}

/** Returns to where the dialog was opened, so that Back does not open it again. */
export const closeDialog = () => history.go(-history.state);
