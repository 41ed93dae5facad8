// Makes the decisions those of a CSV, and says what it could not take as written.

import { twinName } from "page/csv.js";
import { collectionOf, data, groupOf, keyOf, picturesOf, words } from "page/data.js";
import {
  actionOf,
  choiceOf,
  decisionOn,
  givenLabel,
  isChosen,
  isKept,
  knownLabels,
  labelOf,
  proposed,
  splitOf,
  wanted,
} from "page/decisions.js";
import { count, number } from "page/dom.js";
import { isOtherFile, match } from "page/matching.js";
import { ask } from "page/messages.js";
import { isLeftOut, readRows } from "page/rules.js";
import { choice, record } from "page/steps.js";
import { NOT_UTF8, Refusal, read } from "page/table.js";

/**
 * @typedef {import("page/rules.js").Row} Row
 * @typedef {import("page/rules.js").Remark} Remark
 * @typedef {import("page/decisions.js").Fate} Fate
 * @typedef {import("page/steps.js").Change} Change
 * @typedef {{changes: Change[], overrules: number[]}} Edit And whose decisions of this page it ends.
 */

/** @type {(picture: number, row: Row) => Edit[]} */
function labelEdit(picture, { label, decided }) {
  const [marked, given] = [decided.includes("label"), givenLabel(picture)];
  const differs = label !== labelOf(picture);
  if (label === undefined || !(differs || (marked && given === undefined))) return [];
  const next = marked || label !== data.labels[picture] ? label : undefined;
  const byHand = given !== undefined && given !== decisionOn(picture).loadedLabel;
  const changes = /** @type {Change[]} */ ([[picture, { label: next, loadedLabel: next }]]);
  return [{ changes, overrules: byHand ? [picture] : [] }];
}

/** @type {(picture: number, row: Row) => Edit[]} */
function splitEdit(picture, { split }) {
  if (split === undefined || split === splitOf(picture)) return [];
  const next = split === data.splits[picture] ? undefined : split;
  return [{ changes: [[picture, { split: next }]], overrules: [] }];
}

/**
 * Returns the fates that the list gives to the pictures of a group, or to a lone one.
 * @param {number[]} group
 * @param {Map<number, Row>} rows
 * @param {Remark} remark
 */
function listedFates(group, rows, remark) {
  /** @type {Map<number, Fate>} */
  const fates = new Map();
  for (const n of group) {
    const row = rows.get(n);
    if (row?.action === undefined) continue;
    const action = row.action || (isKept(n) ? actionOf(n) : "keep");
    /** @param {number} other */
    const names = (other) => [twinName(other, n), keyOf(other)].map((x) => x.toWellFormed());
    const twin = row.copyOf
      ? group.find((x) => x !== n && names(x).includes(row.copyOf))
      : undefined;
    if (isOtherFile(row, n)) {
      if (action !== actionOf(n))
        remark(row, "changed", "its file has changed, so its action lapses");
    } else if (action === "remove" && row.copyOf && twin === undefined) {
      remark(row, "alone", `it is no copy of ${row.copyOf} here, so its action lapses`);
    } else fates.set(n, { action, twin: action === "remove" ? twin : undefined });
  }
  const kept = group.filter((n) => !isLeftOut(fates.get(n)?.action ?? actionOf(n)));
  for (const fate of fates.values()) {
    if (fate.action !== "remove" || kept.includes(fate.twin ?? -1)) continue;
    fate.twin = kept.at(0) ?? fate.twin;
    if (fate.twin === undefined) fate.action = "drop";
  }
  return fates;
}

/** @type {(group: number[], rows: Map<number, Row>, remark: Remark) => Edit} */
function actionEdit(group, rows, remark) {
  const fates = [...listedFates(group, rows, remark)];
  const differing = fates.filter(([n, { action }]) => action !== actionOf(n)).map(([n]) => n);
  /** @type {(a: Fate, b: Fate) => boolean} */
  const same = (a, b) => a.action === b.action && a.twin === b.twin;
  /** @type {(entry: [number, Fate]) => Change[]} */
  function change([n, fate]) {
    const marked = rows.get(n)?.decided.includes("action");
    // One picture's fate can turn on another's, so a group that differs at all is set whole.
    const isSet = !differing.length || same(fate, wanted(n));
    if (isSet && (!marked || isChosen(n))) return [];
    if (!marked && same(fate, proposed(n))) return [[n, { choice: undefined }]];
    return [[n, { choice: { ...choice(n, fate.action, fate.twin), loaded: true } }]];
  }
  const changes = fates.flatMap(change);
  return { changes, overrules: differing.filter((n) => choiceOf(n) && !choiceOf(n)?.loaded) };
}

/** @param {Edit[]} edits */
async function agreed(edits) {
  const overruled = [...new Set(edits.flatMap((edit) => edit.overrules))];
  if (!overruled.length) return edits;
  const pictures = `${count(overruled.length, "picture")}, such as ${data.ids[overruled[0]]}`;
  return ask(`The file differs from what you decided here on ${pictures}.`, {
    "Keep mine": edits.filter((edit) => !edit.overrules.length),
    "Take the file's": edits,
  });
}

/**
 * Returns the rows by picture, or nothing if the user says that they are about others.
 * @param {File} file
 * @param {Remark} remark
 */
async function rowsIn(file, remark) {
  const table = read(new TextDecoder().decode(await file.arrayBuffer()));
  if (!table.column(...words.labels, "split", "action")) {
    throw new Refusal("has no column label, split or action");
  }
  const rows = readRows(table, knownLabels(), remark);
  // Bytes that are not UTF-8 have become this character. Only a file's own name may have them.
  const garbled = rows.filter((row) => `${row.path}${row.id}${row.label}`.includes("\ufffd"));
  if (garbled.length && !data.ids.some((id) => id.toWellFormed().includes("\ufffd"))) {
    throw new Refusal(NOT_UTF8);
  }
  if (garbled.some(({ label = "", path }) => label.includes("\ufffd") && !path.includes(label))) {
    throw new Refusal(NOT_UTF8);
  }
  const { matched, unsure } = match(rows, remark);
  if (!unsure) return matched;
  const doubt = `${file.name} gives ${count(unsure, "picture")} only by name, as another collection's list might.`;
  return ask(`${doubt} Is it about ${data.title}?`, { "Load it": matched });
}

/** @param {Map<number, Row>} rows */
function unlisted(rows) {
  const collections = new Set([...rows.keys()].map(collectionOf));
  const left = [...collections].flatMap(picturesOf).length - rows.size;
  return left ? [`Without a row, and unchanged: ${count(left, "picture")}.`] : [];
}

/**
 * Loads a CSV as one step, and returns what to tell the user.
 * @param {File} file
 */
export async function load(file) {
  /** @type {{topic: string, text: string}[]} */
  const remarks = [];
  /** @type {Remark} */
  const remark = (row, topic, text) => {
    remarks.push({ topic, text: `Row ${row.line}: ${text}` });
  };
  let rows;
  try {
    rows = await rowsIn(file, remark);
  } catch (error) {
    if (error instanceof Refusal) return `${file.name} ${error.message}. Nothing was loaded.`;
    throw error;
  }
  if (!rows) return "Nothing was loaded.";
  const groups = [...new Set([...rows.keys()].map(groupOf))];
  const edits = await agreed([
    ...groups.map((group) => actionEdit(group, rows, remark)),
    ...[...rows].flatMap(([n, row]) => [...labelEdit(n, row), ...splitEdit(n, row)]),
  ]);
  if (!edits) return "Nothing was loaded.";
  const changes = edits.flatMap((edit) => edit.changes);
  record(changes);
  const said = [...Map.groupBy(remarks, (x) => x.topic).values()].map(
    ([{ text }, ...more]) => `${text}${more.length ? ` (and ${number(more.length)} more)` : ""}.`,
  );
  const changed = new Set(changes.map(([picture]) => picture)).size;
  return [`Loaded decisions on ${count(changed, "picture")}.`, ...said, ...unlisted(rows)].join(
    " ",
  );
}
