// The text of a CSV, and its cells. As in data/delimited.py and data/spreadsheet.py.

import { words } from "page/data.js";

/** Why a file is not loaded, in words that follow its name. */
export class Refusal extends Error {}

export const NOT_UTF8 = 'is not in UTF-8; save it as "CSV UTF-8"';
const MOST_TITLE_LINES = 20;

/** What a spreadsheet would take for a formula. It gets an apostrophe. */
const FORMULA = /^'*(\s*[=+\-@＝＋－＠]|[\t\r])/;

/** @param {string} text */
const cell = (text) => `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;

/** @param {Record<string, string>[]} records */
export function write(records) {
  const rows = [Object.keys(records[0]), ...records.map(Object.values)];
  const lines = rows.map((cells) => `${cells.map(cell).join(",")}\r\n`);
  return new Blob(["\ufeff", lines.join("")], { type: "text/csv" });
}

/** @param {string} name */
const columnKey = (name) => name.replaceAll('"', "").trim().toLowerCase().replaceAll(" ", "_");

/**
 * Returns the separator, and the line that names the columns. Title lines may come before it.
 * @param {string} text
 */
function findHeader(text) {
  const names = [...words.paths, "id"];
  for (const [n, line] of text.split(/\r\n?|\n/, MOST_TITLE_LINES).entries()) {
    const separator = [",", ";", "\t"].find((x) =>
      line.split(x).some((name) => names.includes(columnKey(name))),
    );
    if (separator) return { separator, start: n + 1 };
  }
  throw new Refusal("has no line that names a column path or id");
}

/**
 * Returns the rows that are not empty, each with the number of its last line.
 * @param {string} text
 * @param {string} separator
 */
function split(text, separator) {
  const field = ` *(?:"([^"]*(?:""[^"]*)*)" *|([^${separator}\r\n]*))(${separator}|\r\n?|\n|$)`;
  const rows = [{ line: 1, cells: /** @type {string[]} */ ([]) }];
  for (const [, quoted, plain, end] of text.matchAll(new RegExp(field, "g"))) {
    const [row, value] = [rows[rows.length - 1], quoted?.replaceAll('""', '"') ?? plain];
    row.cells.push(FORMULA.test(value) ? value.replace(/^'/, "") : value);
    row.line += value.match(/\r\n?|\n/g)?.length ?? 0;
    if (end !== separator) rows.push({ line: row.line + 1, cells: [] });
  }
  return rows.filter(({ cells }) => cells.some((x) => x.trim()));
}

/**
 * Returns the rows' line numbers, and a function that gives the first of the named columns.
 * @param {string} text
 */
export function read(text) {
  if (text.includes("\0")) throw new Refusal(NOT_UTF8);
  const { separator, start } = findHeader(text);
  const [header, ...below] = split(text, separator).filter(({ line }) => line >= start);
  const names = header.cells.map(columnKey);
  const rows = below.filter(({ cells }) => cells.join("\0") !== header.cells.join("\0"));
  const long = rows.find(({ cells }) => cells.slice(names.length).some((x) => x.trim()));
  if (long) throw new Refusal(`has more cells in line ${long.line} than columns; add quotes`);

  /** @param {string[]} wanted */
  function column(...wanted) {
    const name = wanted.find((x) => names.includes(x));
    if (!name) return undefined;
    const place = names.indexOf(name);
    if (names.lastIndexOf(name) > place) throw new Refusal(`has two columns named ${name}`);
    return rows.map(({ cells }) => cells[place] ?? "");
  }
  return { lines: rows.map(({ line }) => line), column };
}
