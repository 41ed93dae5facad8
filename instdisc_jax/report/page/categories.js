// Colours and filters the map by label, cluster, split or folder.

import { get } from "page/address.js";
import { data, gallery, picturesOf } from "page/data.js";
import { knownLabels, labelOf, splitOf } from "page/decisions.js";

const clusterOf = new Map(data.clusters.flatMap((some, k) => some.map((n) => [n, `${k + 1}`])));

/** @type {Record<string, (picture: number) => string>} */
export const WAYS = {
  label: (n) => labelOf(n) || "(no label)",
  cluster: (n) => clusterOf.get(n) ?? "",
  split: splitOf,
  folder: (n) => data.ids[n].split("/").slice(0, -1).join("/") || "(top)",
  nothing: () => "",
};

/** Returns the categories that the address asks for, and the pictures that pass its filter. */
export function categories() {
  const usual = knownLabels().length ? "label" : "cluster";
  const way = Object.hasOwn(WAYS, get("colour")) ? get("colour") : usual;
  const all = way === "cluster" ? data.clusters.flat() : picturesOf(gallery);
  const members = Map.groupBy(all, (n) => WAYS[way](n).toWellFormed());
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const names = members.size > 1 ? [...members.keys()].sort(order) : [];
  // Steps of the golden angle keep any number of hues apart.
  const hues = new Map(
    names.map((name, n) => [name, `oklch(${n % 2 ? 0.75 : 0.58} 0.19 ${n * 137.5})`]),
  );
  // A filter whose last picture has been relabelled passes nothing, rather than everything.
  return { way, members, hues, passing: get("only") ? (members.get(get("only")) ?? []) : all };
}
