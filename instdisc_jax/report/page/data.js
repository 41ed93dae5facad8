// What report.py wrote. A picture is a place in `ids`; those on the map come first.

/**
 * @typedef {{picture: number, kind: string, cells: string[]}} Member
 * @typedef {{title: string, points: [number, number][]}} Curve
 * @typedef {object} Data
 * @property {string} title
 * @property {number} step
 * @property {string} source
 * @property {number} total Pictures in the gallery.
 * @property {boolean} gone
 * @property {{duplicates: string, export: string}} commands
 * @property {{kind: string, headline: string, facts: string[], advice: [string, string][]}} verdict
 * @property {string[]} classes
 * @property {string[]} ids
 * @property {string[]} paths
 * @property {[number, number, number][]} facts Width, height and bytes.
 * @property {number[]} labels
 * @property {[number, number][]} cells Squares of the map.
 * @property {number[][]} neighbors
 * @property {number[][]} similarities In thousandths.
 * @property {string[]} columns Like a member's cells, ready for the CSV.
 * @property {Member[][]} groups
 * @property {number[][]} outliers Each, and then its nearest.
 * @property {[number, number, number][]} doubts A picture, its neighbours' label, and their share.
 * @property {[number, string[]][]} views
 * @property {Curve[]} curves
 * @property {string[]} evaluations
 * @property {[string, string][]} leftOut
 * @property {[string, string][]} config
 */

import { byId } from "page/dom.js";

/** @type {Data} */
export const data = JSON.parse(byId("data").textContent ?? "");

/** Past the page's limit, a picture may have none. */
export const thumbnails = (byId("thumbnails").textContent ?? "").split("\n");

/** @param {number} picture */
export const labelOf = (picture) => data.classes[data.labels[picture]] ?? "";
