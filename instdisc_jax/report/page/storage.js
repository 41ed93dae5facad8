// Keeps the user's decisions in the browser's storage, through which all tabs share them.

import { gallery } from "page/data.js";
import { refresh } from "page/dom.js";

/**
 * @typedef {object} Choice
 * @property {import("page/data.js").Action} action
 * @property {number} bytes Of the file that was seen. Another file of its name is not affected.
 * @property {string} [copyOf] For "remove": the key of the picture that is kept in its place.
 * @property {Choice} [before] For "drop": the choice that returns when it is taken back.
 * @property {number} [press] For "drop": the same for pictures that were dropped together.
 * @property {boolean} [loaded] Whether it came from a file.
 *
 * @typedef {object} Decision A field set to undefined is withdrawn.
 * @property {Choice} [choice]
 * @property {string} [label] Empty if the picture is to have none.
 * @property {string} [singleLabel] The last one that was given to this picture alone.
 * @property {string} [loadedLabel] The last one that came from a file.
 * @property {string} [split]
 *
 * @typedef {[string, Decision][]} Changes By pictures' keys.
 */

const STORE = `instdisc decisions ${gallery.source}`;

/** @type {Map<string, Decision>} Each change makes a new map. */
export let stored = new Map();
/** @type {Changes} */
let unsaved = [];
let version = 0;

/** Reads what any tab has stored, and applies the changes that this tab has not. */
export function read() {
  try {
    stored = new Map(JSON.parse(localStorage.getItem(STORE) ?? "[]"));
  } catch {
    stored = new Map();
  }
  for (const [key, change] of unsaved) {
    const merged = { ...stored.get(key), ...change };
    if (merged.choice || merged.split || merged.label !== undefined) stored.set(key, merged);
    else stored.delete(key);
  }
}

/** @param {Changes} changes */
export function write(changes) {
  if (!changes.length) return;
  unsaved = unsaved.concat(changes);
  version += 1;
  read();
  try {
    localStorage.setItem(STORE, JSON.stringify([...stored]));
    unsaved = [];
  } catch {
    // The storage is full or blocked. The changes stay in `unsaved`, and the bar says so.
  }
}

/** Returns 0 if all is stored, and otherwise a number that grows with each change. */
export const unsavedVersion = () => (unsaved.length ? version : 0);

read();
for (const event of ["storage", "focus", "pageshow"]) {
  addEventListener(event, () => {
    const before = JSON.stringify([...stored]);
    read();
    if (JSON.stringify([...stored]) !== before) refresh();
  });
}
