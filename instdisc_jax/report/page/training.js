// How the run was trained: its curves, views, evaluations and config.

import { data } from "page/data.js";
import { element, heading, note, row, svg } from "page/dom.js";
import { figure } from "page/figures.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [52, 330, 8, 135];

/** @param {number} y */
const short = (y) => (`${y}`.length > 7 ? y.toExponential(1) : `${y}`);

/**
 * Returns a chart, captioned with the curve's first and last values.
 * @param {import("page/data.js").Curve} curve
 */
function chart({ title, note: meaning, points }) {
  const values = points.map(([, y]) => y);
  const [low, high, end] = [Math.min(...values), Math.max(...values), points[points.length - 1][0]];
  /** @param {number} y */
  const height = (y) => BOTTOM - ((BOTTOM - TOP) * (y - low)) / (high - low || 1);
  const places = points.map(([x, y]) => [LEFT + ((RIGHT - LEFT) * x) / (end || 1), height(y)]);
  const ticks = [...new Set([low, Number(((low + high) / 2).toPrecision(3)), high])];
  const scale = ticks.flatMap((y) => [
    svg("path", { d: `M${LEFT} ${height(y)}H${RIGHT}`, stroke: "#d5d9e2" }),
    svg("text", { class: "tick", x: LEFT - 4, y: height(y) + 4, "text-anchor": "end" }, short(y)),
  ]);
  const caption = `${title}: from ${values[0]} to ${values.at(-1)}`;
  const drawing = svg(
    "svg",
    { viewBox: "0 0 340 160", role: "img", "aria-label": caption },
    ...scale,
    svg("polyline", { points: places.join(" "), fill: "none", stroke: "#1558d6" }),
    ...places.slice(-1).map(([cx, cy]) => svg("circle", { cx, cy, r: 3, fill: "#1558d6" })),
    svg("text", { x: LEFT, y: 152 }, "0"),
    svg("text", { x: RIGHT, y: 152, "text-anchor": "end" }, `Epoch ${Number(end.toPrecision(3))}`),
  );
  const parts = [element("figcaption", {}, caption), drawing, note(meaning)];
  return element("figure", { className: "chart" }, ...parts);
}

/** @param {[number, string[]]} example */
function views([picture, urls]) {
  const altered = urls.map((src) => element("figure", {}, element("img", { src, alt: "A view" })));
  return row([figure(picture), ...altered]);
}

/**
 * @param {string} title
 * @param {Node[]} content
 * @param {Node[]} intro
 */
const section = (title, content, ...intro) =>
  content.length ? [heading(title), ...intro, ...content] : [];

export function trainingView() {
  const { curves = [], views: examples = [], config = [] } = data.training ?? {};
  const meaning =
    "Training gives all views of a picture one embedding, so it learns to ignore what differs here.";
  const settings = config.map(([key, value]) => element("div", {}, `${key} = ${value}`));
  return [
    ...section("Curves", curves.length ? [row(curves.map(chart))] : []),
    ...section(
      "Evaluations",
      data.evaluations.map((x) => note(x)),
    ),
    ...section("Augmented views", examples.map(views), note(meaning)),
    ...section("Config", settings.length ? [element("div", { id: "config" }, ...settings)] : []),
  ];
}
