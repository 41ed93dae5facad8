// Finds pictures by a part of the name, or by a whole path.

import { get } from "page/address.js";
import { data, pathOf } from "page/data.js";
import { count } from "page/dom.js";
import { figure } from "page/figures.js";
import { list } from "page/list.js";

/** @param {string} text */
const folded = (text) => text.normalize("NFC").toLowerCase().replaceAll("\\", "/");

/**
 * Returns the pictures that the text names exactly, or else those whose name holds it.
 * @param {string} text As pasted: perhaps with spaces or quotes around it.
 */
export function matches(text) {
  const wanted = folded(text.trim().replace(/^(["'])(.*)\1$/, "$2"));
  const [pictures, ids] = [[...data.ids.keys()], data.ids.map(folded)];
  /** @type {((n: number) => boolean)[]} */
  const tests = [
    (n) => (wanted.startsWith("/") ? folded(pathOf(n)) : ids[n]) === wanted,
    (n) =>
      (wanted.startsWith("/") ? folded(pathOf(n)) : "").startsWith(wanted) ||
      ids[n].includes(wanted),
    (n) => wanted.endsWith(`/${ids[n]}`), // The folder as a link or another machine names it.
  ];
  for (const test of tests) {
    const found = pictures.filter(test);
    if (found.length) return found;
  }
  return [];
}

export function foundView() {
  const items = matches(get("find"));
  const title = count(items.length, "name matches", "names match");
  return list({ title, items, render: (n) => [figure(n)], layout: "grid" });
}
