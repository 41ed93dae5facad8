// What a list says of each of its pictures. Commands read it alike, in data/sources/lists.py.

import { words } from "page/data.js";
import { speller, spellingKey, tidy, WHOLE_NUMBER } from "page/spelling.js";
import { Refusal } from "page/table.js";

/**
 * @typedef {import("page/data.js").Action} Action
 * @typedef {ReturnType<typeof import("page/table.js").read>} Table
 * @typedef {object} Row A label, split or action is undefined if the list has no such column.
 * @property {number} line
 * @property {string} path
 * @property {string} source
 * @property {string} id
 * @property {string} [label]
 * @property {string} [split]
 * @property {Action | ""} [action] Empty where the cell holds none, which keeps the picture.
 * @property {string} copyOf
 * @property {number} bytes Or 0.
 * @property {string} digest
 * @property {string} decided
 * @typedef {(row: Row, topic: string, words: string) => void} Remark Tells the user of a row.
 */

/** @param {Action | ""} [action] */
export const isLeftOut = (action) => action === "remove" || action === "drop";

/**
 * Returns the copy that takes the place of an original: the largest, and then the first by name.
 * @template Copy
 * @param {Copy[]} copies
 * @param {(copy: Copy) => number} bytes
 * @param {(copy: Copy) => string} name
 */
export const heirAmong = (copies, bytes, name) =>
  copies.reduce((a, b) =>
    bytes(b) > bytes(a) || (bytes(b) === bytes(a) && name(b) < name(a)) ? b : a,
  );

/** @type {(table: Table, name: string) => string[]} */
const texts = (table, name) => table.column(name)?.map(tidy) ?? table.lines.map(() => "");

/** @type {(table: Table, rows: Row[], remark: Remark) => void} */
function readActions(table, rows, remark) {
  for (const [n, cell] of table.column("action")?.map(tidy).entries() ?? []) {
    const word = cell.toLowerCase();
    rows[n].action = Object.hasOwn(words.actions, word) ? words.actions[word] : "";
    if (word && !rows[n].action) {
      remark(rows[n], "action", `“${cell}” is not keep, review, remove or drop, so it is kept`);
    }
  }
}

/**
 * Returns the row that each row is a copy of.
 * @param {Table} table
 * @param {Row[]} rows
 */
function originals(table, rows) {
  if (table.column("copy_of")) {
    const byId = new Map(rows.filter((row) => row.id).map((row) => [tidy(row.id), row]));
    return rows.map((row) => byId.get(tidy(row.copyOf)));
  }
  // In the list of `duplicates`, a group's original is the one that is no kind of copy.
  const [groups, kinds] = [texts(table, "group"), texts(table, "kind")];
  const firsts = new Map(
    rows.flatMap((row, n) => (groups[n] && !kinds[n] ? [[groups[n], row]] : [])),
  );
  return rows.map((_, n) => (kinds[n] ? firsts.get(groups[n]) : undefined));
}

/** @type {(table: Table, rows: Row[], remark: Remark) => void} */
function keepHeirs(table, rows, remark) {
  const found = originals(table, rows);
  const families = Map.groupBy(rows, (row, n) =>
    found[n] === row || row.action === "drop" || row.action === "review" ? undefined : found[n],
  );
  for (const [original, copies] of families) {
    if (!original || ![original, ...copies].every((row) => isLeftOut(row.action))) continue;
    const heir = heirAmong(
      copies,
      (row) => row.bytes,
      (row) => row.path || row.id,
    );
    heir.action = "keep";
    remark(heir, "heir", `it is kept in the place of ${original.id || original.path}`);
  }
}

/** @type {(table: Table, rows: Row[], known: string[], remark: Remark) => void} */
function readLabels(table, rows, known, remark) {
  const spelt = speller(known);
  const earlier = texts(table, "spelling").map((x) => (x.startsWith("[") ? x.slice(1, -1) : ""));
  for (const label of earlier) spelt(label);
  for (const [n, cell] of table
    .column(...words.labels)
    ?.map(tidy)
    .entries() ?? []) {
    const label = spelt(spellingKey(cell) === spellingKey(earlier[n]) ? earlier[n] : cell);
    rows[n].label = label;
    if (label.toWellFormed() !== cell) remark(rows[n], "label", `“${cell}” is read as “${label}”`);
  }
}

/** @type {(table: Table, rows: Row[]) => void} */
function spreadOverClusters(table, rows) {
  const clusters = texts(table, "cluster");
  for (const [cluster, members] of Map.groupBy(rows, (_, n) => clusters[n])) {
    const [label, other] = new Set(members.map((row) => row.label).filter(Boolean));
    const blank = members.filter((row) => !row.label);
    if (!label || !blank.length || cluster === "" || cluster === "-1") continue;
    if (other) {
      const problem = `the labels ${label} and ${other}, and none in row ${blank[0].line}`;
      throw new Refusal(`gives cluster ${cluster} ${problem}`);
    }
    for (const row of blank) row.label = label;
  }
}

/**
 * Empties the labels that stand for none: -1, and the likes of NA among numbers.
 * @param {Row[]} rows
 * @param {string[]} known
 */
function blankMissing(rows, known) {
  const all = [...new Set(rows.map((row) => row.label ?? ""))].filter(Boolean);
  const present = all.filter((x) => !words.missing.includes(x.toLowerCase()));
  const numeric = present.every((x) => WHOLE_NUMBER.test(x));
  const labels = numeric ? present : all;
  const others = labels.filter((x) => !/^-1(\.0)?$/.test(x));
  const isClass = others.length === 1 || (numeric && others.some((x) => x.startsWith("-")));
  const classes = new Set([...known, ...(isClass ? labels : others)]);
  for (const row of rows) if (row.label && !classes.has(row.label)) row.label = "";
}

/**
 * Returns the split of the last word that spells one, as in "Test Set".
 * @param {string} cell
 */
function splitNamed(cell) {
  if (cell.toLowerCase() === "other") return "other";
  const word = cell
    .toLowerCase()
    .match(/\p{L}+/gu)
    ?.findLast((x) => Object.hasOwn(words.splits, x));
  return word && words.splits[word];
}

/** @type {(table: Table, rows: Row[], remark: Remark) => void} */
function readSplits(table, rows, remark) {
  const cells = table.column("split")?.map(tidy) ?? [];
  const named = cells.map(splitNamed);
  const used = new Set(named.filter((split, n) => split && !isLeftOut(rows[n].action)));
  for (const [n, cell] of cells.entries()) {
    const rest = !used.size || (!cell && !used.has("train")) ? "train" : "other";
    rows[n].split = named[n] ?? rest;
    if (named[n] === "unlabelled") Object.assign(rows[n], { split: "train", label: "" });
    if (!named[n]) remark(rows[n], "split", `“${cell}” names no split, so it is in ${rest}`);
  }
}

/**
 * Returns what each row says.
 * @param {Table} table
 * @param {string[]} known The labels in use, whose spelling stands.
 * @param {Remark} remark
 */
export function readRows(table, known, remark) {
  const [paths, ids, copies] = [words.paths, ["id"], ["copy_of"]].map((x) => table.column(...x));
  const [sources, sizes, digests, decided] = ["source", "bytes", "digest", "decided"].map((name) =>
    texts(table, name),
  );
  /** @type {Row[]} */
  const rows = table.lines.map((line, n) => ({
    line,
    path: paths?.[n] ?? "",
    source: sources[n],
    id: ids?.[n] ?? "",
    copyOf: copies?.[n] ?? "",
    bytes: /^\d+$/.test(sizes[n]) ? Number(sizes[n]) : 0,
    digest: digests[n],
    decided: decided[n],
  }));
  readActions(table, rows, remark);
  keepHeirs(table, rows, remark);
  readLabels(table, rows, known, remark);
  spreadOverClusters(table, rows);
  readSplits(table, rows, remark);
  blankMissing(
    rows.filter((row) => !isLeftOut(row.action)),
    known,
  );
  return rows;
}
