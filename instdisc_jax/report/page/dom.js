// Names come from users' files, so they only ever become text nodes and properties, never markup.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {number} n */
export const number = (n) => n.toLocaleString("en");

/**
 * @param {number} n
 * @param {string} one
 */
export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 4);
  const value = Number((bytes / 1000 ** power).toPrecision(3));
  return `${value} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {Iterable<string>} words */
export const joined = (words) => new Intl.ListFormat("en-GB").format(words);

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

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, `${value}`);
  node.append(...children);
  return node;
}

/** @param {(Node | string)[]} children */
export const note = (...children) => element("p", {}, ...children);

/** @param {string} text */
export const heading = (text) => element("h2", {}, text);

/** @param {string} text */
export const code = (text) => element("code", {}, text);

/**
 * @param {string} text
 * @param {() => void} onclick
 * @param {string} subject What it acts on, for a screen reader.
 */
export function button(text, onclick, subject = "") {
  const ariaLabel = subject ? `${text}: ${subject}` : null;
  return element("button", { type: "button", onclick, ariaLabel }, text);
}

/**
 * @param {(Node | string)[]} children
 * @param {string} kind
 */
export const row = (children, kind = "") =>
  element("div", { className: `row ${kind}` }, ...children);

/**
 * Leaves equal text alone, which a screen reader would otherwise announce again.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @type {WeakMap<Element, () => void>} */
const updates = new WeakMap();

/**
 * Updates the node now, and at each `refresh` while it is in the page. It keeps its focus.
 * @template {HTMLElement} Kind
 * @param {Kind} node
 * @param {(node: Kind) => void} update
 */
export function live(node, update) {
  node.dataset.live = "";
  updates.set(node, () => update(node));
  update(node);
  return node;
}

export function refresh() {
  for (const node of document.querySelectorAll("[data-live]")) updates.get(node)?.();
}
