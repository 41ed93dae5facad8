// The one list that all views use: a heading, an introduction, and a page of items.

import { get } from "page/address.js";
import { element, heading, number, row } from "page/dom.js";
import { anchor } from "page/figures.js";

const PAGE_SIZES = { cards: 20, grid: 120, lines: 200 };

/**
 * @template Item
 * @param {object} list
 * @param {string} list.title
 * @param {Node[]} [list.intro]
 * @param {Item[]} list.items
 * @param {(item: Item, index: number) => (Node | string)[]} list.render
 * @param {keyof typeof PAGE_SIZES} [list.layout]
 */
export function list({ title, intro = [], items, render, layout = "cards" }) {
  const size = PAGE_SIZES[layout];
  const last = Math.max(Math.ceil(items.length / size), 1);
  const page = Math.min(Math.max(Number.parseInt(get("page"), 10) || 1, 1), last);
  const start = (page - 1) * size;
  const shown = items.slice(start, start + size);
  const range = `${number(start + 1)} to ${number(start + shown.length)} of ${number(items.length)}`;
  const pages = [
    ...(page > 1
      ? [anchor({ page: "" }, "First"), anchor({ page: `${page - 1}` }, "Previous")]
      : []),
    ...(last > 1 ? [element("span", {}, range)] : []),
    ...(page < last
      ? [anchor({ page: `${page + 1}` }, "Next"), anchor({ page: `${last}` }, "Last")]
      : []),
  ];
  const entries = shown.map((item, n) => element("li", {}, ...render(item, start + n)));
  return [
    heading(title),
    ...intro,
    element("ul", { className: layout }, ...entries),
    row(pages, "pages"),
  ];
}
