// Writes the decisions as a CSV that the commands take as a SOURCE, and reads such a file again.

import { bytesOf, collectionOf, data, keyOf, membership, pathOf, picturesOf } from "page/data.js";
import { actionOf, choiceOf, decide, givenLabel, labelOf, proposedAction } from "page/decisions.js";

/** What a spreadsheet would take for a formula. As in data/tables.py, it gets an apostrophe. */
const FORMULA = /^'*(\s*[=+\-@＝＋－＠]|[\t\r])/;

/** @param {string} text */
const cell = (text) => `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;

/** @param {string} text */
function uncell(text) {
  const plain = text.startsWith('"') ? text.slice(1, -1).replaceAll('""', '"') : text;
  return FORMULA.test(plain) ? plain.replace(/^'/, "") : plain;
}

/** @param {number} picture */
function recordOf(picture) {
  const [choice, action, path] = [choiceOf(picture), actionOf(picture), pathOf(picture)];
  const first = membership.get(picture)?.group[0].picture ?? picture;
  const decided = [choice && "action", givenLabel(picture) !== undefined && "label"];
  return {
    ...(path ? { path } : { source: collectionOf(picture).source }),
    label: labelOf(picture),
    split: data.splits[picture],
    action,
    id: data.ids[picture],
    copy_of: action === "remove" ? (choice?.copyOf ?? keyOf(first)) : "",
    bytes: `${bytesOf(picture)}`,
    decided: decided.filter(Boolean).join(" "),
  };
}

/**
 * Returns a file with a row for every picture, in the page's sample or not.
 * @param {import("page/data.js").Collection} collection
 */
export function toCsv(collection) {
  const records = picturesOf(collection).map(recordOf);
  const rows = [Object.keys(records[0]), ...records.map(Object.values)];
  const lines = rows.map((cells) => `${cells.map(cell).join(",")}\r\n`);
  return new Blob(["\ufeff", lines.join("")], { type: "text/csv" });
}

/**
 * Returns the rows by column name. A spreadsheet may have saved them with another separator.
 * @param {string} text
 * @returns {Record<string, string | undefined>[]}
 */
function parse(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const field = new RegExp(`("(?:[^"]|"")*"|[^${separator}\r\n]*)(${separator}|\r\n?|\n|$)`, "g");
  /** @type {string[][]} */
  const rows = [[]];
  for (const [, value, end] of text.matchAll(field)) {
    rows[rows.length - 1].push(uncell(value));
    if (end !== separator) rows.push([]);
  }
  const [names, ...body] = rows.filter((cells) => cells.some(Boolean));
  const columns = (names ?? []).map((name) => name.trim().toLowerCase());
  return body.map((cells) => Object.fromEntries(columns.map((name, n) => [name, cells[n]])));
}

/**
 * Returns what a row decides: what it marks as decided, and whatever differs from this page.
 * @param {number} picture
 * @param {Record<string, string | undefined>} record
 */
function decisionIn(picture, { label, action = "", decided = "", bytes, copy_of }) {
  /** @type {import("page/decisions.js").Decision} */
  const decision = {};
  if (label && (decided.includes("label") || label !== data.labels[picture])) {
    decision.label = label;
  }
  const chosen = decided.includes("action") || action !== proposedAction(picture);
  if (chosen && ["keep", "remove", "drop"].includes(action)) {
    const twins = membership.get(picture)?.group.map((member) => keyOf(member.picture)) ?? [];
    decision.choice = {
      action: action === "remove" && !copy_of ? "drop" : action,
      bytes: Number(bytes) || bytesOf(picture),
      copyOf: twins.find((key) => key.toWellFormed() === copy_of),
    };
  }
  return decision;
}

/**
 * Takes the decisions of a CSV, and returns how many rows had one, matched, and matched nothing.
 * @param {string} text
 */
export function load(text) {
  const all = [...data.ids.keys()];
  /** @param {number} n */
  const place = (n) => pathOf(n) || `${collectionOf(n).source}//${data.ids[n]}`;
  const byPlace = new Map(all.map((n) => [place(n).toWellFormed(), n]));
  const byId = new Map(all.toReversed().map((n) => [data.ids[n].toWellFormed(), n]));
  const records = parse(text);
  /** @type {[number, import("page/decisions.js").Decision][]} */
  const matched = records.flatMap((record) => {
    const { path, source, id = path ?? "" } = record;
    // A folder may have moved, but the ids of another data set's rows mean nothing here.
    const picture = path ? (byPlace.get(path) ?? byId.get(id)) : byPlace.get(`${source}//${id}`);
    return picture === undefined ? [] : [[picture, decisionIn(picture, record)]];
  });
  const changes = matched.filter(([, decision]) => Object.keys(decision).length);
  if (changes.length) decide(changes);
  return {
    changed: changes.length,
    matched: matched.length,
    unmatched: records.length - matched.length,
  };
}
