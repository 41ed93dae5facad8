// The state of a group of copies, and the changes that its controls make.

import { data, gallery, groupOf, words } from "page/data.js";
import { actionOf, isKept, splitOf } from "page/decisions.js";
import { choose } from "page/steps.js";

/** @typedef {import("page/data.js").Member[]} Group */

/** With --against, every group is a picture of the gallery and its copies in the held-out set. */
export const isAgainst = data.collections.length > 1;

/** @param {Group} group */
export const picturesIn = (group) => groupOf(group[0].picture);

/** @param {Group} group */
export const keptIn = (group) => picturesIn(group).filter(isKept);

/** @param {number} picture */
const isHeldOut = (picture) =>
  isAgainst ? picture >= gallery.end : words.heldOut.includes(splitOf(picture));

/**
 * Returns the split, or with --against the collection, that holds a picture.
 * @param {number} picture
 */
export const sideOf = (picture) =>
  isAgainst ? data.collections[Number(isHeldOut(picture))].name : splitOf(picture);

/** @param {number[]} pictures */
export const leaks = (pictures) =>
  pictures.some(isHeldOut) &&
  (!pictures.every(isHeldOut) || new Set(pictures.map(sideOf)).size > 1);

export const reviewGroups = data.groups.filter((x) => x.some(({ action }) => action === "review"));
export const leakGroups = () => data.groups.filter((group) => leaks(picturesIn(group)));
export const leakedCount = (groups = leakGroups()) =>
  groups.flatMap(picturesIn).filter(isHeldOut).length;

/** @param {Group} group */
export const awaitsReview = (group) => picturesIn(group).some((n) => actionOf(n) === "review");

/** @param {Group} group */
export const stillLeaks = (group) => leaks(keptIn(group));

/**
 * Returns the changes that keep these pictures, and remove the rest of their group.
 * @param {Group} group
 * @param {number[]} kept At least one.
 */
export const keepOnly = (group, kept) =>
  picturesIn(group)
    .filter((n) => kept.includes(n) || actionOf(n) !== "drop")
    .map((n) => (kept.includes(n) ? choose(n, "keep") : choose(n, "remove", kept[0])));

/**
 * Returns the changes that leave a group in one held-out split.
 * @param {Group} group
 */
export function closeLeak(group) {
  const heldOut = keptIn(group).filter(isHeldOut);
  return keepOnly(
    group,
    heldOut.filter((n) => sideOf(n) === sideOf(heldOut[0])),
  );
}

/**
 * Returns the changes that tick or untick a picture. Unticking the last keeps the best of the
 * others, and changes nothing if all of those are dropped.
 * @param {Group} group
 * @param {number} picture
 * @param {boolean} keep
 */
export function tick(group, picture, keep) {
  const kept = picturesIn(group).filter((n) => (n === picture ? keep : isKept(n)));
  const others = picturesIn(group).filter((n) => n !== picture && actionOf(n) !== "drop");
  if (kept.length) return keepOnly(group, kept);
  return others.length ? keepOnly(group, [others[0]]) : [];
}
