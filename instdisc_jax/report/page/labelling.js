// Giving many pictures a label: the clusters, and the pictures selected on the map.

import { get, toView } from "page/address.js";
import { categories } from "page/categories.js";
import { checkbox, dropButton, labelForm } from "page/controls.js";
import { data } from "page/data.js";
import { labelOf } from "page/decisions.js";
import { button, count, element, live, note, number, refresh, row, setText } from "page/dom.js";
import { anchor, figure } from "page/figures.js";
import { list } from "page/list.js";

const EXAMPLES = 10;

/** The pictures that are unticked. They stay so while the pages of one selection are turned. */
let unticked = { selection: "", pictures: new Set() };

/**
 * Returns a line that counts the commonest labels of these pictures.
 * @param {number[]} pictures
 */
const labelCounts = (pictures) =>
  live(element("p", { className: "counts", role: "status" }), (node) => {
    const byLabel = [...Map.groupBy(pictures, labelOf)].sort((a, b) => b[1].length - a[1].length);
    const words = byLabel
      .slice(0, 4)
      .map(([x, some]) => `${x || "no label"} ${number(some.length)}`);
    const rest = byLabel.length > 4 ? `, and ${byLabel.length - 4} more` : "";
    setText(node, `Labels: ${words.join(", ")}${rest}.`);
  });

/**
 * @param {number[]} pictures
 * @param {number} index
 */
function cluster(pictures, index) {
  const [name, shown] = [`Cluster ${index + 1}`, pictures.filter((n) => data.cells[n])];
  const stride = Math.ceil(shown.length / EXAMPLES);
  const examples = shown.filter((_, n) => n % stride === 0).map((n) => figure(n));
  const all = toView("selection", { colour: "cluster", only: `${index + 1}` });
  return [
    element("h3", {}, anchor(all, `${name}: ${count(pictures.length, "picture")}`)),
    row(examples),
    labelCounts(pictures),
    labelForm(() => pictures, name, "Label all"),
  ];
}

export function clustersView() {
  return list({
    title: (total) => count(total, "cluster"),
    intro: [
      note(
        "The examples run from each cluster's centre to its edge. Label a whole cluster here, or open it to leave some pictures out. ",
        anchor(toView("", { colour: "cluster", only: "" }), "Colour the map by cluster"),
      ),
    ],
    items: data.clusters,
    render: cluster,
  });
}

/** Returns the pictures that pass the map's filter, and lie in the address's region if any. */
function selected() {
  const { passing } = categories();
  if (!get("region")) return passing;
  const [left, top, right, bottom] = get("region").split(",").map(Number);
  return passing.filter((n) => {
    const [x, y] = data.cells[n] ?? [Number.NaN, Number.NaN];
    return left <= x && x <= right && top <= y && y <= bottom;
  });
}

export function selectionView() {
  const [items, selection] = [selected(), ["colour", "only", "region"].map(get).join()];
  if (unticked.selection !== selection) unticked = { selection, pictures: new Set() };
  const ticked = () => items.filter((n) => !unticked.pictures.has(n));
  /** @type {(pictures: number[], on: boolean) => void} */
  const tick = (pictures, on) => {
    for (const n of pictures) unticked.pictures[on ? "delete" : "add"](n);
    refresh();
  };
  const controls = [
    labelForm(ticked, "the ticked pictures"),
    dropButton(ticked, "the ticked pictures"),
    button("Tick all", () => tick(items, true)),
    button("Tick none", () => tick(items, false)),
    live(element("span", {}), (node) => setText(node, `${number(ticked().length)} ticked`)),
  ];
  const place = [get("only") && `${get("colour")} ${get("only")}`, get("region") && "this region"];
  const partial = get("region") && data.cells.includes(null);
  return list({
    title: (total) => `${count(total, "picture")} in ${place.filter(Boolean).join(", ") || "all"}`,
    intro: [
      ...(partial
        ? [note("A region holds only pictures of the sample. A cluster holds all.")]
        : []),
      labelCounts(items),
      row(controls, "controls"),
    ],
    items,
    render: (n) => [
      figure(
        n,
        checkbox(
          "Include",
          n,
          () => !unticked.pictures.has(n),
          (on) => tick([n], on),
        ),
      ),
    ],
    layout: "grid",
  });
}
