// Every change to the decisions is made here, as a step that can be undone.

import { bytesOf, groupOf, keyOf } from "page/data.js";
import { actionOf, choiceOf, decisionOn, givenLabel, isKept } from "page/decisions.js";
import { refresh } from "page/dom.js";
import { read, write } from "page/storage.js";

/**
 * @typedef {import("page/storage.js").Decision} Decision
 * @typedef {[number, Decision]} Change To a picture.
 * @typedef {{pictures: number[], fields: (keyof Decision)[]}} Part What is undone whole, or not at all.
 */

const LABEL_FIELDS = ["label", "singleLabel", "loadedLabel"];

/** @type {(Part & {before: Change[], after: string})[][]} */
const steps = [];

/** @param {Change[]} changes */
const store = (changes) => write(changes.map(([picture, change]) => [keyOf(picture), change]));

/** @type {(part: Part) => Change[]} */
const snapshot = ({ pictures, fields }) =>
  pictures.map((n) => [n, Object.fromEntries(fields.map((x) => [x, decisionOn(n)[x]]))]);

/** @param {Change[]} changes */
const groupsIn = (changes) => [...new Set(changes.map(([picture]) => groupOf(picture)))];

/** @type {(group: number[]) => Part[]} */
const partsOf = (group) => [
  { pictures: group, fields: ["choice"] },
  ...group.map((n) => /** @type {Part} */ ({ pictures: [n], fields: LABEL_FIELDS })),
  ...group.map((n) => /** @type {Part} */ ({ pictures: [n], fields: ["split"] })),
];

/**
 * Records exactly these changes, and then those that `following` returns, as one step.
 * @param {Change[]} changes
 * @param {() => Change[]} following
 */
export function record(changes, following = () => []) {
  read();
  const parts = groupsIn(changes).flatMap(partsOf);
  const before = parts.map(snapshot);
  store(changes);
  store(following());
  const step = parts
    .map((part, n) => ({ ...part, before: before[n], after: JSON.stringify(snapshot(part)) }))
    .filter((part) => JSON.stringify(part.before) !== part.after);
  if (step.length) steps.push(step);
  refresh();
}

/**
 * Returns 0 if the picture was given no label, 1 if it got one along with others, and else 2.
 * @param {number} picture
 */
function labelWeight(picture) {
  const { label, singleLabel, loadedLabel } = decisionOn(picture);
  if (!label) return 0;
  return label === singleLabel || label === loadedLabel ? 2 : 1;
}

/**
 * Records the changes. A label that was given to a picture passes to those kept in its place.
 * @param {Change[]} changes
 */
export function decide(changes) {
  const groups = groupsIn(changes).filter((group) => group.length > 1);
  const wasKept = new Set(groups.flat().filter(isKept));
  const relabelled = new Set(changes.filter(([, x]) => x.label).map(([picture]) => picture));

  /** @type {(group: number[]) => Change[]} */
  function carried(group) {
    const [giver] = group
      .filter((n) => !isKept(n) && (wasKept.has(n) || relabelled.has(n)))
      .sort((a, b) => labelWeight(b) - labelWeight(a));
    if (giver === undefined) return [];
    // A dropped picture is replaced only by a copy that was not kept before.
    const heirs = group.filter(
      (n) => isKept(n) && (actionOf(giver) === "remove" || !wasKept.has(n)),
    );
    return heirs
      .filter((n) => labelWeight(n) < labelWeight(giver))
      .map((n) => [n, { label: givenLabel(giver) }]);
  }
  record(changes, () => groups.flatMap(carried));
}

export const canUndo = () => steps.length > 0;

/** Undoes this tab's last step, but for the pictures that another has changed. Returns those. */
export function undo() {
  read();
  const { same = [], changed = [] } = Object.groupBy(steps.pop() ?? [], (part) =>
    JSON.stringify(snapshot(part)) === part.after ? "same" : "changed",
  );
  store(same.flatMap((part) => part.before));
  refresh();
  return new Set(changed.flatMap((part) => part.pictures));
}

/**
 * Returns the choice of this action for a picture.
 * @param {number} picture
 * @param {import("page/data.js").Action} action
 * @param {number} [twin] For "remove".
 * @returns {import("page/storage.js").Choice}
 */
export const choice = (picture, action, twin) => ({
  action,
  bytes: bytesOf(picture),
  copyOf: twin === undefined ? undefined : keyOf(twin),
});

/** @type {(...given: Parameters<typeof choice>) => Change} */
export const choose = (...given) => [given[0], { choice: choice(...given) }];

/** @param {number} picture */
const pressOf = (picture) => choiceOf(picture)?.press ?? 0;

/** @param {number[]} pictures */
const lastPress = (pictures) => pictures.reduce((last, n) => Math.max(last, pressOf(n)), 0);

/** @type {(pictures: number[]) => Change[]} */
export function drop(pictures) {
  const press = lastPress(pictures) + 1;
  return pictures
    .filter((n) => actionOf(n) !== "drop")
    .map((n) => [n, { choice: { ...choice(n, "drop"), before: choiceOf(n), press } }]);
}

/**
 * Returns the changes that take back the last drop among these pictures. Earlier choices stand.
 * @param {number[]} pictures
 * @returns {Change[]}
 */
export function undrop(pictures) {
  const press = lastPress(pictures);
  return pictures
    .filter((n) => actionOf(n) === "drop" && pressOf(n) === press)
    .map((n) => [n, { choice: choiceOf(n)?.before }]);
}
