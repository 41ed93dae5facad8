// Names come from users' files, so they only ever become text nodes and properties, never markup.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {number} n */
export const number = (n) => n.toLocaleString("en");

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** @param {string} text */
export const note = (text) => element("p", {}, text);

/** @param {string} text */
export const heading = (text) => element("h2", {}, text);

/**
 * @param {Node[]} children
 * @param {string} kind
 */
export const row = (children, kind = "") =>
  element("div", { className: `row ${kind}` }, ...children);

/**
 * @param {string[]} headings
 * @param {string[][]} rows
 */
export function table(headings, rows) {
  const head = element("tr", {}, ...headings.map((x) => element("th", {}, x)));
  const body = rows.map((cells) => element("tr", {}, ...cells.map((x) => element("td", {}, x))));
  return element("table", {}, head, ...body);
}
