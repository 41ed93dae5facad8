// What build.py wrote. A picture is an index into `ids`: the gallery's, then those of --against.

/**
 * @typedef {{source: string, folder: string, start: number, end: number}} Collection
 * @typedef {{picture: number, kind: string, action: string, reason: string, box: number[]}} Member
 * @typedef {{picture: number, score: number, reason: string, nearest: number[]}} Outlier
 * @typedef {{picture: number, suggested: string, confidence: number}} Doubt
 * @typedef {{title: string, points: [number, number][]}} Curve
 * @typedef {{curves: Curve[], views: [number, string[]][], config: [string, string][]}} Training
 * @typedef {object} Data
 * @property {string} title
 * @property {string} encoder
 * @property {Collection[]} collections `folder` is empty where pictures are not files.
 * @property {boolean} gone
 * @property {{eval: string, train: string, export: string}} commands
 * @property {{kind: string, headline: string, facts: string[], advice: [string, string][]}} verdict
 * @property {string} notClasses Why the folders are not taken for classes, if so.
 * @property {string[]} heldOut Names of the splits that are not trained on.
 * @property {string[]} ids
 * @property {string[]} labels
 * @property {string[]} splits
 * @property {[number, number, number][]} facts Width, height and bytes.
 * @property {([number, number] | null)[]} cells Squares of the map, for those in the sample.
 * @property {number[][]} neighbors
 * @property {number[][]} similarities In thousandths.
 * @property {number[][]} clusters The most central picture first.
 * @property {Member[][]} groups
 * @property {Outlier[]} outliers The highest scores, in order.
 * @property {{low: number, high: number, counts: number[], total: number, unusual: number}} scores
 * @property {Doubt[]} doubts
 * @property {Training | null} training
 * @property {string[]} evaluations
 * @property {[string, string][]} leftOut
 */

import { byId } from "page/dom.js";

/** @type {Data} */
export const data = JSON.parse(byId("data").textContent ?? "");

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
 * Returns its absolute path, or "" if it is no file.
 * @param {number} picture
 */
export function pathOf(picture) {
  const [{ folder }, id] = [collectionOf(picture), data.ids[picture]];
  if (!folder) return "";
  return id.startsWith("/") ? id : `${folder}/${id}`;
}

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
