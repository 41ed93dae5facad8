// The one list that all views use: a heading, an introduction, and a page of items.

import { get } from "page/address.js";
import { element, heading, live, number, row, setText } from "page/dom.js";
import { anchor } from "page/figures.js";

const PAGE_SIZES = { cards: 20, grid: 120, lines: 200 };

/**
 * Returns where the address's page starts, and the links to the others.
 * @param {number} total
 * @param {number} size
 */
function paging(total, size) {
  const last = Math.max(Math.ceil(total / size), 1);
  const page = Math.min(Math.max(Number.parseInt(get("page"), 10) || 1, 1), last);
  const start = (page - 1) * size;
  const range = `${number(start + 1)} to ${number(Math.min(start + size, total))} of ${number(total)}`;
  const links = [
    ...(page > 1
      ? [anchor({ page: "" }, "First"), anchor({ page: `${page - 1}` }, "Previous")]
      : []),
    ...(last > 1 ? [element("span", {}, range)] : []),
    ...(page < last
      ? [anchor({ page: `${page + 1}` }, "Next"), anchor({ page: `${last}` }, "Last")]
      : []),
  ];
  return { start, links };
}

/**
 * Replaces a list's entries. The focus stays, or passes to the entry that takes the place of its own.
 * @param {HTMLElement} node
 * @param {HTMLElement[]} entries
 */
function replaceEntries(node, entries) {
  const focused = /** @type {HTMLElement} */ (document.activeElement);
  const place = [...node.children].findIndex((entry) => entry.contains(focused));
  node.replaceChildren(...entries);
  if (place < 0) return;
  const next = (entries[place] ?? entries.at(-1))?.querySelector("a");
  (focused.isConnected ? focused : next)?.focus({ preventScroll: true });
}

/**
 * @template Item
 * @param {object} list
 * @param {(total: number) => string} list.title
 * @param {Node[]} [list.intro]
 * @param {Item[] | (() => Item[])} list.items A function, if they follow the decisions.
 * @param {(item: Item, index: number) => (Node | string)[]} list.render
 * @param {keyof typeof PAGE_SIZES} [list.layout]
 */
export function list({ title, intro = [], items, render, layout = "cards" }) {
  const [top, pages, size] = [heading(""), row([], "pages"), PAGE_SIZES[layout]];
  /** @type {Item[] | undefined} */
  let listed;
  /** @type {Map<Item, HTMLElement>} */
  let entries = new Map();
  const body = live(element("ul", { className: layout }), (node) => {
    const all = Array.isArray(items) ? items : items();
    setText(top, title(all.length));
    if (listed?.length === all.length && listed.every((item, n) => item === all[n])) return;
    listed = all;
    const { start, links } = paging(all.length, size);
    /** @type {(item: Item, n: number) => [Item, HTMLElement]} */
    const entry = (item, n) => [
      item,
      entries.get(item) ?? element("li", {}, ...render(item, start + n)),
    ];
    entries = new Map(all.slice(start, start + size).map(entry));
    replaceEntries(node, [...entries.values()]);
    pages.replaceChildren(...links);
  });
  return [top, ...intro, body, pages];
}
