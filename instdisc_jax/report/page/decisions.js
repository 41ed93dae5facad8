// The one store of the user's decisions. All tabs share it through the browser's storage.

import { bytesOf, data, gallery, keyOf, membership, pictureByKey } from "page/data.js";
import { refresh } from "page/dom.js";

/**
 * @typedef {object} Choice
 * @property {string} action "keep"; "remove", as a copy of another; or "drop", whatever else stays.
 * @property {number} bytes Of the file that was seen. Another file of its name is not affected.
 * @property {string} [copyOf] The key of the picture that is kept in its place.
 * @typedef {{label?: string, choice?: Choice}} Decision A field set to undefined is withdrawn.
 * @typedef {[string, Decision][]} Changes By pictures' keys.
 */

const STORE = `instdisc decisions ${gallery.source}`;

/** @type {Map<string, Decision>} */
let decisions = new Map();
/** @type {Changes} */
let unsaved = [];
/** @type {Changes[]} */
const undos = [];
let version = 0;

/** Reads what any tab has stored, and applies the changes that this tab has not. */
function read() {
  try {
    decisions = new Map(JSON.parse(localStorage.getItem(STORE) ?? "[]"));
  } catch {
    decisions = new Map();
  }
  for (const [key, change] of unsaved) {
    const merged = { ...decisions.get(key), ...change };
    if (merged.choice || merged.label !== undefined) decisions.set(key, merged);
    else decisions.delete(key);
  }
}

/** @param {Changes} changes */
function write(changes) {
  unsaved = unsaved.concat(changes);
  version += 1;
  read();
  try {
    localStorage.setItem(STORE, JSON.stringify([...decisions]));
    unsaved = [];
  } catch {
    // The storage is full or blocked. The changes stay in `unsaved`, and the bar says so.
  }
  refresh();
}

read();
for (const event of ["storage", "focus", "pageshow"]) {
  addEventListener(event, () => {
    const before = JSON.stringify([...decisions]);
    read();
    if (JSON.stringify([...decisions]) !== before) refresh();
  });
}

/**
 * Records decisions, as one step to undo.
 * @param {[number, Decision][]} changes By picture.
 */
export function decide(changes) {
  read();
  undos.push(
    changes.map(([picture, change]) => {
      const before = decisions.get(keyOf(picture)) ?? {};
      const fields = /** @type {(keyof Decision)[]} */ (Object.keys(change));
      return [keyOf(picture), Object.fromEntries(fields.map((x) => [x, before[x]]))];
    }),
  );
  write(changes.map(([picture, change]) => [keyOf(picture), change]));
}

export const undo = () => write(undos.pop() ?? []);
export const canUndo = () => undos.length > 0;
/** Returns 0 if all is stored, and otherwise a number that grows with each change. */
export const unsavedVersion = () => (unsaved.length ? version : 0);

/** Returns the pictures of this page that have a decision. */
export const decided = () => [...decisions.keys()].flatMap((key) => pictureByKey.get(key) ?? []);

/**
 * Returns the change that gives a picture this action.
 * @param {number} picture
 * @param {string} action
 * @param {number} [kept] For "remove".
 * @returns {[number, Decision]}
 */
export function choose(picture, action, kept) {
  const copyOf = kept === undefined ? undefined : keyOf(kept);
  return [picture, { choice: { action, bytes: bytesOf(picture), copyOf } }];
}

/** @param {number} picture */
function storedChoice(picture) {
  const choice = decisions.get(keyOf(picture))?.choice;
  return choice?.bytes === bytesOf(picture) ? choice : undefined;
}

/** @param {number} picture */
export const proposedAction = (picture) => membership.get(picture)?.member.action ?? "keep";

/**
 * Returns the user's choice if it still holds. A copy is removed only while its twin stays.
 * @param {number} picture
 */
export function choiceOf(picture) {
  const choice = storedChoice(picture);
  if (choice?.action !== "remove") return choice;
  const twin = pictureByKey.get(choice.copyOf ?? "") ?? -1;
  const together =
    membership.has(twin) && membership.get(twin)?.group === membership.get(picture)?.group;
  const stays = together && (storedChoice(twin)?.action ?? proposedAction(twin)) !== "remove";
  return stays ? choice : undefined;
}

/** @param {number} picture */
export const actionOf = (picture) => choiceOf(picture)?.action ?? proposedAction(picture);

/** @param {number} picture */
export const isKept = (picture) => ["keep", "review"].includes(actionOf(picture));

/** @param {number} picture */
export const givenLabel = (picture) => decisions.get(keyOf(picture))?.label;

/** @param {number} picture */
export const labelOf = (picture) => givenLabel(picture) ?? data.labels[picture];

const ownLabels = [...new Set(data.labels)];

/** Returns every label in use, sorted. */
export function knownLabels() {
  const given = [...decisions.values()].map((decision) => decision.label ?? "");
  return [...new Set([...ownLabels, ...given])].filter(Boolean).sort();
}
