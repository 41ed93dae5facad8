// The map's controls for colouring and filtering, and its legend.

import { get, go, toView } from "page/address.js";
import { WAYS } from "page/categories.js";
import { byId, count, element, number } from "page/dom.js";
import { anchor } from "page/figures.js";

const MOST_IN_LEGEND = 30;

const colour = /** @type {HTMLSelectElement} */ (byId("colour"));
const only = /** @type {HTMLSelectElement} */ (byId("only"));
colour.append(...Object.keys(WAYS).map((way) => new Option(way, way)));
colour.onchange = () => go({ colour: colour.value, only: "" });
// Without a camera in the address, the map shows all that passes the filter.
only.onchange = () => go({ colour: colour.value, only: only.value, at: "" });

/** @param {ReturnType<typeof import("page/categories.js").categories>} categories */
export function showLegend({ way, members, hues, passing }) {
  const names = [...new Set([...hues.keys(), get("only")])].filter(Boolean);
  colour.value = way;
  only.replaceChildren(
    new Option("all", ""),
    ...names.map((name) => new Option(`${name} (${number(members.get(name)?.length ?? 0)})`, name)),
  );
  only.value = get("only");
  const words = `See and label ${count(passing.length, "picture")}`;
  byId("chosen").replaceChildren(get("only") && anchor(toView("selection"), words));
  const shown = [...hues].filter(([name]) => !get("only") || name === get("only"));
  const entries = shown.slice(0, MOST_IN_LEGEND).map(([name, hue]) => {
    const entry = element("span", {}, name);
    entry.style.borderColor = hue;
    return entry;
  });
  const rest = shown.length - entries.length;
  byId("legend").hidden = !entries.length;
  byId("legend").replaceChildren(`By ${way}: `, ...entries, rest ? `and ${number(rest)} more` : "");
}
