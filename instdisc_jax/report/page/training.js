// How the run was trained: its curves, views, evaluations and config.

import { data } from "page/data.js";
import { element, heading, note, row, table } from "page/dom.js";
import { figure } from "page/figures.js";

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, `${value}`);
  node.append(...children);
  return node;
}

/** @param {import("page/data.js").Curve} curve */
function chart({ title, points }) {
  const values = points.map(([, y]) => y);
  const [low, high, end] = [Math.min(...values), Math.max(...values), points[points.length - 1][0]];
  const places = points.map(([x, y]) => [
    55 + (275 * x) / end,
    160 - (130 * (y - low)) / (high - low || 1),
  ]);
  /** @type {(x: number, y: number, value: number, before?: string) => Node} */
  const tick = (x, y, value, before = "") =>
    svg("text", { x, y, "text-anchor": "end" }, `${before}${Number(value.toPrecision(3))}`);
  return svg(
    "svg",
    { viewBox: "0 0 340 190", role: "img", "aria-label": title },
    svg("text", { x: 55, y: 16, "font-weight": 600 }, title),
    svg("path", { d: "M55 26V165H332", fill: "none", stroke: "#b9c0cf" }),
    svg("polyline", { points: places.join(" "), fill: "none", stroke: "#1558d6" }),
    ...places.slice(-1).map(([cx, cy]) => svg("circle", { cx, cy, r: 3, fill: "#1558d6" })),
    tick(50, 164, low),
    ...(high > low ? [tick(50, 34, high)] : []),
    tick(332, 180, end, "Epoch "),
  );
}

export function trainingView() {
  const views = data.views.map(([picture, urls]) =>
    row([
      figure(picture),
      ...urls.map((src) => element("figure", {}, element("img", { src, alt: "A view" }))),
    ]),
  );
  const meaning =
    "Training gives all views of a picture one embedding, so it learns to ignore what differs here.";
  return [
    row(data.curves.map(chart)),
    ...(data.evaluations.length ? [heading("Evaluations"), ...data.evaluations.map(note)] : []),
    ...(views.length ? [heading("Augmented views"), note(meaning), ...views] : []),
    heading("Config"),
    table(["Key", "Value"], data.config),
  ];
}
