// A picture with its caption, and pages of such things.

import { get, go, link } from "page/address.js";
import { data, thumbnails } from "page/data.js";
import { element, number, row } from "page/dom.js";

const places = new Map(data.ids.map((id, n) => /** @type {const} */ ([id, n])).reverse());

/**
 * Its id; or its number, where two sets share the id or it is no valid text.
 * @param {number} picture
 */
export function nameOf(picture) {
  const id = data.ids[picture];
  return places.get(id) === picture && id.isWellFormed() ? id : `//${picture}`;
}

/** @param {string} name */
export function pictureNamed(name) {
  const picture = name.startsWith("//") ? Number(name.slice(2)) : (places.get(name) ?? -1);
  return picture in data.ids ? picture : -1;
}

/**
 * A link that starts from the address as it is when followed.
 * @param {Record<string, string>} changes
 * @param {Node | string} content
 */
export function anchor(changes, content) {
  const node = element("a", { href: link(changes) }, content);
  node.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  };
  return node;
}

/** @param {number} picture */
export function image(picture) {
  const [src, alt] = [thumbnails[picture], data.ids[picture]];
  return src
    ? element("img", { src, alt })
    : element("span", { className: "absent" }, "Not in this sample");
}

/** @param {number} picture */
export function facts(picture) {
  const [width, height, bytes] = data.facts[picture];
  return `${width} × ${height}, ${number(bytes)} bytes`;
}

/**
 * @param {number} picture
 * @param {(Node | string)[]} lines
 */
export function figure(picture, ...lines) {
  const name = element("span", { className: "name" }, data.ids[picture]);
  const caption = element("figcaption", {}, name, ...lines.map((x) => element("span", {}, x)));
  return element("figure", {}, anchor({ picture: nameOf(picture) }, image(picture)), caption);
}

/**
 * The items of the page that the address names, and links to the pages beside it.
 * @template Item
 * @param {Item[]} items
 * @param {number} size
 * @returns {[Item[], Node]}
 */
export function paged(items, size) {
  const last = Math.max(Math.ceil(items.length / size), 1);
  const page = Math.min(Math.max(Number.parseInt(get("page"), 10) || 1, 1), last);
  const links = [
    ...(page > 1 ? [anchor({ page: `${page - 1}` }, "Previous")] : []),
    ...(last > 1 ? [element("span", {}, `Page ${page} of ${last}`)] : []),
    ...(page < last ? [anchor({ page: `${page + 1}` }, "Next")] : []),
  ];
  return [items.slice((page - 1) * size, page * size), row(links, "pages")];
}
