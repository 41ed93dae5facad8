// Finds the picture that each row of a list is about, and refuses the list of another collection.

import { bytesOf, collectionOf, data, pathOf } from "page/data.js";
import { number } from "page/dom.js";
import { isLeftOut } from "page/rules.js";
import { Refusal } from "page/table.js";

/** @typedef {import("page/rules.js").Row} Row */

/**
 * Returns a name without what editors do to text: they pad it, turn slashes and recompose accents.
 * @param {string} name
 */
const loosely = (name) =>
  name
    .toWellFormed()
    .normalize("NFC")
    .trim()
    .replaceAll("\\", "/")
    .replace(/^\.\//, "")
    .replace(/\ufffd+/g, "\ufffd");

/**
 * Returns a function that gives the pictures of a name, as it is spelt or else loosely.
 * @param {(picture: number) => string} nameOf
 */
function index(nameOf) {
  const exact = Map.groupBy(data.ids.keys(), (n) => nameOf(n).toWellFormed());
  const loose = Map.groupBy(data.ids.keys(), (n) => loosely(nameOf(n)));
  /** @param {string} name */
  return (name) => exact.get(name) ?? loose.get(loosely(name)) ?? [];
}

/**
 * Returns whether the row's digest, or else its size, is that of another file.
 * @param {Row} row
 * @param {number} picture
 */
export const isOtherFile = ({ digest, bytes }, picture) =>
  digest ? digest !== data.digests[picture] : bytes > 0 && bytes !== bytesOf(picture);

/** @param {Row} row */
const values = ({ label, split, action }) => JSON.stringify([label, split, isLeftOut(action)]);

/**
 * Returns the rows by picture, and how many have nothing but a name to show for it.
 * @param {Row[]} rows
 * @param {import("page/rules.js").Remark} remark
 */
export function match(rows, remark) {
  const byPlace = index((n) => pathOf(n) || `${collectionOf(n).source}//${data.ids[n]}`);
  const byId = index((n) => data.ids[n]);
  /** @type {Map<number, Row>} */
  const matched = new Map();
  let [unsure, namesakes] = [0, 0];
  for (const row of rows) {
    const name = row.id || row.path;
    const placed = byPlace(row.path || `${row.source}//${row.id}`);
    // The folder may have moved. Its files are then known by their content.
    const named = placed.length ? [] : byId(name);
    const picture = placed.at(0) ?? named.find((n) => !isOtherFile(row, n));
    if (picture === undefined) {
      if (named.length) namesakes += 1;
      remark(row, "unmatched", `${row.path || name} is not in this report`);
      continue;
    }
    if (named.length && !row.digest) unsure += 1;
    if (values(matched.get(picture) ?? row) !== values(row)) {
      throw new Refusal(`lists ${name} again in row ${row.line}, with other values`);
    }
    matched.set(picture, row);
  }
  if (namesakes > matched.size) {
    const files = `${number(namesakes)} of its files only share their names with these pictures`;
    throw new Refusal(`is about another collection: ${files}`);
  }
  if (!matched.size) throw new Refusal("names no picture of this report");
  return { matched, unsure };
}
