// What content.py describes. A picture is an index into `ids`: the gallery's, then those of --against.

/**
 * @typedef {"keep" | "review" | "remove" | "drop"} Action "remove" is for a copy of one that stays.
 * @typedef {{name: string, source: string, folder: string, csv: string, start: number, end: number}} Collection
 * @typedef {{picture: number, kind: string, action: Action, twin: number | null, reason: string, cause: string, box: number[], frames: number}} Member
 * @typedef {{picture: number, score: number, reason: string, heat: string, nearest: number[]}} Outlier
 * @typedef {{picture: number, suggested: string, confidence: number}} Doubt
 * @typedef {{title: string, note: string, points: [number, number][]}} Curve
 * @typedef {{curves: Curve[], views: [number, string[]][], config: [string, string][]}} Training
 * @typedef {object} Data
 * @property {string} title
 * @property {string} encoder
 * @property {Collection[]} collections `folder` is empty where pictures are not files.
 * @property {boolean} gone
 * @property {{eval: string, train: string, export: string}} commands
 * @property {{kind: string, headline: string, facts: string[], advice: [string, string][]}} verdict
 * @property {string} notClasses Why the folders are not taken for classes, if so.
 * @property {string[]} ids
 * @property {string[]} labels
 * @property {string[]} splits
 * @property {string[]} digests
 * @property {[number, number, number][]} facts Width, height and bytes.
 * @property {([number, number] | null)[]} cells Squares of the map, for those in the sample.
 * @property {number[][]} neighbors
 * @property {number[][]} similarities In thousandths.
 * @property {number[][]} clusters The most central picture first.
 * @property {Member[][]} groups
 * @property {Outlier[]} outliers The highest scores, in order.
 * @property {{low: number, high: number, counts: number[], total: number, unusual: number, threshold: number | null}} scores The last is an inspector's.
 * @property {Doubt[]} doubts
 * @property {Training | null} training
 * @property {string[]} evaluations
 * @property {[string, string][]} leftOut
 */

import { byId } from "page/dom.js";

/** @type {Data} */
export const data = JSON.parse(byId("data").textContent ?? "");

/**
 * @typedef {object} Words With which the commands read a list.
 * @property {string[]} paths
 * @property {string[]} labels
 * @property {string[]} missing
 * @property {Record<string, Action>} actions
 * @property {Record<string, string>} splits
 * @property {string[]} heldOut
 */

/** @type {Words} */
export const words = JSON.parse(byId("words").textContent ?? "");

/** Empty for a picture outside the sample. */
export const thumbnails = (byId("thumbnails").textContent ?? "").split("\n");

export const [gallery] = data.collections;

/** @param {Collection} collection */
export const picturesOf = ({ start, end }) =>
  Array.from({ length: end - start }, (_, n) => start + n);

/** @param {number} picture */
export const collectionOf = (picture) => data.collections[picture < gallery.end ? 0 : 1];

/** @param {number} picture */
export const bytesOf = (picture) => data.facts[picture][2];

/**
 * Returns the absolute path of an id, or "" if the collection's pictures are not files.
 * @param {Collection} collection
 * @param {string} id
 */
export function pathIn({ folder }, id) {
  if (!folder) return "";
  return id.startsWith("/") ? id : `${folder}/${id}`;
}

/** @param {number} picture */
export const pathOf = (picture) => pathIn(collectionOf(picture), data.ids[picture]);

/**
 * Returns a name that is unique in the page, and stays the same when the page is rebuilt.
 * @param {number} picture
 */
export function keyOf(picture) {
  const id = data.ids[picture];
  return picture < gallery.end ? id : `${collectionOf(picture).source}//${id}`;
}

export const pictureByKey = new Map(data.ids.map((_, n) => [keyOf(n), n]));

/** The group of copies that a picture is in, and its entry there. */
export const membership = new Map(
  data.groups.flatMap((group) => group.map((member) => [member.picture, { group, member }])),
);

const groups = new Map(data.groups.map((group) => [group, group.map((x) => x.picture)]));

/**
 * Returns the pictures of its group, always in the same array; or else just itself.
 * @param {number} picture
 */
export const groupOf = (picture) => groups.get(membership.get(picture)?.group ?? []) ?? [picture];
