// The bar that stays in sight: what the decisions come to, and saving, loading and undoing them.

import { toView } from "page/address.js";
import { load, toCsv } from "page/csv.js";
import { bytesOf, data, membership } from "page/data.js";
import {
  canUndo,
  decided,
  givenLabel,
  isKept,
  knownLabels,
  undo,
  unsavedVersion,
} from "page/decisions.js";
import { button, byId, count, element, live, number, refresh, setText, size } from "page/dom.js";
import { anchor } from "page/figures.js";

let downloadedVersion = 0;
const atRisk = () => unsavedVersion() > downloadedVersion;

/** @param {string} text */
const say = (text) => setText(byId("message"), text);

function totals() {
  const leaving = [...new Set([...membership.keys(), ...decided()])].filter((n) => !isKept(n));
  const bytes = leaving.reduce((sum, n) => sum + bytesOf(n), 0);
  const labelled = decided().filter((n) => givenLabel(n) !== undefined).length;
  return `To remove: ${count(leaving.length, "file")}, ${size(bytes)}. Labelled: ${number(labelled)}.`;
}

/** @param {import("page/data.js").Collection} collection */
function download(collection) {
  const name = collection.start ? "decisions-against.csv" : "decisions.csv";
  const href = URL.createObjectURL(toCsv(collection));
  element("a", { href, download: name }).click();
  downloadedVersion = unsavedVersion();
  refresh();
  say(`${name} has a row for each of ${count(collection.end - collection.start, "picture")}.`);
}

/** @param {File} file */
async function open(file) {
  const { changed, matched, unmatched } = load(await file.text());
  if (!matched) return say(`${file.name} names no picture of this report in a column path or id.`);
  const rest = unmatched ? ` Not in this report: ${count(unmatched, "row")}.` : "";
  say(`Loaded decisions on ${count(changed, "picture")}.${rest}`);
}

export function showBar() {
  const chooser = /** @type {HTMLInputElement} */ (byId("file"));
  chooser.onchange = async () => {
    for (const file of chooser.files ?? []) await open(file);
    chooser.value = "";
  };
  const summary = Object.assign(anchor(toView("decisions"), ""), { id: "totals" });
  byId("actions").append(
    live(summary, (node) => setText(node, totals())),
    ...data.collections.map((x) =>
      button(x.start ? "Download --against CSV" : "Download CSV", () => download(x)),
    ),
    button("Load CSV", () => chooser.click()),
    live(button("Undo", undo), (node) => {
      node.ariaDisabled = `${!canUndo()}`;
    }),
  );
  live(byId("message"), () => say(""));
  live(byId("unsaved"), (node) => {
    const words = "This browser's storage is full or blocked. Download the CSV to save your work.";
    setText(node, atRisk() ? words : "");
  });
  live(byId("labels"), (node) => node.replaceChildren(...knownLabels().map((x) => new Option(x))));
  addEventListener("beforeunload", (event) => atRisk() && event.preventDefault());
}
