// Colours and filters the map by label or by folder.

import { get, go } from "page/address.js";
import { data, labelOf } from "page/data.js";
import { byId, element, number } from "page/dom.js";

const MOST_IN_LEGEND = 20;

/** @type {Record<string, (picture: number) => string>} */
const WAYS = {
  ...(data.classes.length ? { label: (n) => labelOf(n) || "(no label)" } : {}),
  folder: (n) => data.ids[n].split("/").slice(0, -1).join("/") || "(top)",
  nothing: () => "",
};
const colour = /** @type {HTMLSelectElement} */ (byId("colour"));
const only = /** @type {HTMLSelectElement} */ (byId("only"));
colour.append(...Object.keys(WAYS).map((way) => new Option(way, way)));
colour.onchange = () => go({ colour: colour.value, only: "" });
only.onchange = () => go({ only: only.value });

/** Sets the controls by the address, and gives each picture's colour and those that pass. */
export function categories() {
  colour.value = Object.hasOwn(WAYS, get("colour")) ? get("colour") : Object.keys(WAYS)[0];
  const names = data.cells.map((_, n) => WAYS[colour.value](n).toWellFormed());
  const members = Map.groupBy(names.keys(), (n) => names[n]);
  const sorted = members.size > 1 ? [...members.keys()].sort() : [];
  // Steps of the golden angle keep any number of hues apart.
  const hues = new Map(
    sorted.map((name, n) => [name, `oklch(${n % 2 ? 0.75 : 0.58} 0.19 ${n * 137.5})`]),
  );
  only.replaceChildren(
    new Option("all", ""),
    ...sorted.map(
      (name) => new Option(`${name} (${number(members.get(name)?.length ?? 0)})`, name),
    ),
  );
  only.value = hues.has(get("only")) ? get("only") : "";
  byId("legend").replaceChildren(
    ...[...hues].slice(0, MOST_IN_LEGEND).map(([name, hue]) => {
      const entry = element("span", {}, name);
      entry.style.borderColor = hue;
      return entry;
    }),
  );
  const passing = (only.value && members.get(only.value)) || [...names.keys()];
  return { colours: names.map((name) => hues.get(name) ?? "#d5d9e2"), passing };
}
