// Finds pictures, and files that were left out, by a part of the name or by a whole path.

import { get } from "page/address.js";
import { data, gallery, pathIn, pathOf } from "page/data.js";
import { count, note } from "page/dom.js";
import { figure } from "page/figures.js";
import { list } from "page/list.js";

/** @typedef {number | [string, string]} Found A picture, or a file with why it was left out. */

/** @param {string} text */
const folded = (text) => text.normalize("NFC").toLowerCase().replaceAll("\\", "/");

/**
 * Returns what pasted text may mean: itself without quotes, or what a URL or a shell has escaped.
 * @param {string} text
 */
function readings(text) {
  const plain = text.trim().replace(/^(["'])(.*)\1$/, "$2");
  if (!/^file:\/\//i.test(plain)) {
    return [plain, plain.replace(/'(\\'|"'")'/g, "'"), plain.replace(/\\(.)/g, "$1")];
  }
  const path = plain.replace(/^file:\/\/(localhost)?(\/(?=[a-z]:))?/i, "");
  try {
    return [decodeURIComponent(path), path];
  } catch {
    return [path];
  }
}

/**
 * Returns the files whose path ends with the text, or else those whose name holds it.
 * An absolute path names only what lies there, and never a namesake elsewhere.
 * @param {string} text
 * @returns {Found[]}
 */
export function matches(text) {
  const files = [
    ...data.ids.map((id, n) => ({ found: n, id, path: pathOf(n) })),
    ...data.leftOut.map((found) => ({ found, id: found[0], path: pathIn(gallery, found[0]) })),
  ].map(({ found, id, path }) => ({ found, id: folded(id), path: folded(path || id) }));
  for (const wanted of new Set(readings(text).map(folded))) {
    const isAbsolute = /^([a-z]:)?\//.test(wanted);
    const named = files.filter(
      ({ path }) => path === wanted || (!isAbsolute && path.endsWith(`/${wanted}`)),
    );
    const found = named.length
      ? named
      : files.filter(({ id, path }) =>
          isAbsolute ? path.startsWith(wanted) : id.includes(wanted),
        );
    if (found.length) return found.map((file) => file.found);
  }
  return [];
}

export function foundView() {
  return list({
    title: (total) => count(total, "name matches", "names match"),
    items: matches(get("find")),
    render: (x) => [typeof x === "number" ? figure(x) : note(`${x[0]} was left out: ${x[1]}.`)],
    layout: "grid",
  });
}
