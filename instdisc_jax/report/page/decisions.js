// What becomes of each picture: the report's proposal, or the user's decision where there is one.
// A copy is removed only while its twin stays. That is worked out here, whatever has been stored.

import { bytesOf, data, groupOf, keyOf, membership, pictureByKey } from "page/data.js";
import { heirAmong, isLeftOut } from "page/rules.js";
import { stored } from "page/storage.js";

/**
 * @typedef {object} Fate
 * @property {import("page/data.js").Action} action
 * @property {number} [twin] For "remove": the picture that is kept in its place.
 */

/** @param {number} picture */
export const decisionOn = (picture) => stored.get(keyOf(picture)) ?? {};

/** Returns the pictures of this page that have a decision. */
export const decided = () => [...stored.keys()].flatMap((key) => pictureByKey.get(key) ?? []);

/**
 * Returns the user's choice, unless the file has changed or its twin has left the group.
 * @param {number} picture
 */
export function choiceOf(picture) {
  const { choice } = decisionOn(picture);
  if (choice?.bytes !== bytesOf(picture)) return undefined;
  const twin = pictureByKey.get(choice.copyOf ?? "") ?? -1;
  return choice.action !== "remove" || groupOf(picture).includes(twin) ? choice : undefined;
}

/** @type {(picture: number) => Fate} */
export function proposed(picture) {
  const member = membership.get(picture)?.member;
  return { action: member?.action ?? "keep", twin: member?.twin ?? undefined };
}

/** @type {(picture: number) => Fate} */
export function wanted(picture) {
  const choice = choiceOf(picture);
  if (!choice) return proposed(picture);
  return { action: choice.action, twin: pictureByKey.get(choice.copyOf ?? "") };
}

/**
 * Returns the fates in a group. Where a twin is not kept, one of its copies takes its place.
 * @param {number[]} group
 */
function settle(group) {
  const fates = new Map(group.map((n) => [n, wanted(n)]));
  const stays = (n = -1) => !isLeftOut(fates.get(n)?.action ?? "drop");
  const removed = group.filter((n) => fates.get(n)?.action === "remove");
  for (const [twin, copies] of Map.groupBy(removed, (n) => fates.get(n)?.twin)) {
    if (stays(twin)) continue;
    const heir =
      group.find((n) => stays(n) && proposed(n).twin === twin) ??
      heirAmong(copies, bytesOf, (n) => data.ids[n]);
    for (const n of copies) {
      fates.set(n, n === heir ? { action: "keep" } : { action: "remove", twin: heir });
    }
  }
  return fates;
}

/** @type {{of?: object, fates: Map<number, Fate>}} */
let settled = { fates: new Map() };

/** @type {(picture: number) => Fate} */
export function fateOf(picture) {
  if (!membership.has(picture)) return wanted(picture);
  if (settled.of !== stored) settled = { of: stored, fates: new Map() };
  if (!settled.fates.has(picture)) {
    for (const [n, fate] of settle(groupOf(picture))) settled.fates.set(n, fate);
  }
  return /** @type {Fate} */ (settled.fates.get(picture));
}

/** @param {number} picture */
export const actionOf = (picture) => fateOf(picture).action;

/** @param {number} picture */
export const isKept = (picture) => !isLeftOut(actionOf(picture));

/**
 * Returns whether its action is the user's doing.
 * @param {number} picture
 */
export const isChosen = (picture) =>
  Boolean(choiceOf(picture)) || actionOf(picture) !== proposed(picture).action;

/** Returns the pictures to remove or drop. */
export const leaving = () =>
  [...new Set([...membership.keys(), ...decided()])].filter((n) => !isKept(n));

/** @param {number} picture */
export const givenLabel = (picture) => decisionOn(picture).label;

/** @param {number} picture */
export const labelOf = (picture) => givenLabel(picture) ?? data.labels[picture];

/** @param {number} picture */
export const splitOf = (picture) => decisionOn(picture).split ?? data.splits[picture];

const ownLabels = [...new Set(data.labels)];

/** Returns every label in use, sorted. */
export function knownLabels() {
  const given = [...stored.values()].map((decision) => decision.label ?? "");
  return [...new Set([...ownLabels, ...given])].filter(Boolean).sort();
}
