// A picture with its caption, and links to it.

import { go, link } from "page/address.js";
import { data, keyOf, pictureByKey, thumbnails } from "page/data.js";
import { actionOf, decisionOn, isKept } from "page/decisions.js";
import { element, live, setText, size } from "page/dom.js";

/**
 * Returns its name in an address: its key, or its number if the key is no valid text.
 * @param {number} picture
 */
export const nameOf = (picture) =>
  keyOf(picture).isWellFormed() ? keyOf(picture) : `//${picture}`;

/**
 * Returns the picture of that name, or -1.
 * @param {string} name
 */
export function pictureNamed(name) {
  const picture = name.startsWith("//") ? Number(name.slice(2)) : (pictureByKey.get(name) ?? -1);
  return picture in data.ids ? picture : -1;
}

/**
 * Returns a link that changes the address as it is at the time of the click.
 * @param {Record<string, string>} changes
 * @param {(Node | string)[]} content
 */
export function anchor(changes, ...content) {
  const node = element("a", { href: link(changes) }, ...content);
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
  return `${width} × ${height}, ${size(bytes)}`;
}

/**
 * Returns a line that shows the picture's label, and what has been decided of it.
 * @param {number} picture
 */
export const state = (picture) =>
  live(element("span", { className: "state" }), (node) => {
    const [own, { label: given, split }] = [data.labels[picture], decisionOn(picture)];
    const shown = given || "no label";
    let label = own;
    if (given !== undefined) label = own && own !== given ? `${own} → ${shown}` : `${shown} ✓`;
    const leaving = isKept(picture) ? "" : `to ${actionOf(picture)}`;
    setText(node, [label, split && `now in ${split}`, leaving].filter(Boolean).join(", "));
  });

/**
 * @param {number} picture
 * @param {(Node | string)[]} lines
 */
export function figure(picture, ...lines) {
  const caption = element(
    "figcaption",
    {},
    element(
      "span",
      { className: "name", title: data.ids[picture] },
      element("bdi", {}, data.ids[picture]),
    ),
    state(picture),
    ...lines.map((line) => element("span", {}, line)),
  );
  const opener = anchor({ picture: nameOf(picture), compare: "" }, image(picture));
  return live(element("figure", {}, opener, caption), (node) => {
    node.classList.toggle("leaving", !isKept(picture));
  });
}
