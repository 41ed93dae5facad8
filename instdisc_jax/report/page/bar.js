// The bar that stays in sight: what the decisions come to, and saving, loading and undoing them.

import { toView } from "page/address.js";
import { toCsv } from "page/csv.js";
import { bytesOf, data } from "page/data.js";
import { decided, givenLabel, knownLabels, leaving } from "page/decisions.js";
import { button, byId, count, element, live, number, refresh, setText, size } from "page/dom.js";
import { anchor } from "page/figures.js";
import { load } from "page/loading.js";
import { say } from "page/messages.js";
import { canUndo, undo } from "page/steps.js";
import { unsavedVersion } from "page/storage.js";

let downloadedVersion = 0;
const atRisk = () => unsavedVersion() > downloadedVersion;

function totals() {
  const removals = live(anchor(toView("removals")), (node) => {
    const pictures = leaving();
    const bytes = pictures.reduce((sum, n) => sum + bytesOf(n), 0);
    setText(node, `To remove: ${count(pictures.length, "file")}, ${size(bytes)}`);
  });
  const all = live(anchor(toView("decisions")), (node) => {
    const labelled = decided().filter((n) => givenLabel(n) !== undefined).length;
    setText(node, `Decided: ${number(decided().length)}, with ${count(labelled, "label")}`);
  });
  return element("span", { id: "totals" }, removals, " ", all);
}

/** @param {import("page/data.js").Collection} collection */
function download(collection) {
  const href = URL.createObjectURL(toCsv(collection));
  element("a", { href, download: collection.csv }).click();
  downloadedVersion = unsavedVersion();
  refresh();
  const pictures = count(collection.end - collection.start, "picture");
  say(`${collection.csv} has a row for each of ${pictures}.`);
}

function undoButton() {
  const node = button("Undo", () => {
    const { size } = undo();
    if (size) say(`Another tab has since decided on ${count(size, "picture")}, and that stands.`);
  });
  node.dataset.repeats = "";
  return live(node, () => {
    node.ariaDisabled = `${!canUndo()}`;
  });
}

export function showBar() {
  const chooser = /** @type {HTMLInputElement} */ (byId("file"));
  chooser.onchange = async () => {
    for (const file of chooser.files ?? []) say(await load(file));
    chooser.value = "";
  };
  byId("actions").append(
    totals(),
    ...data.collections.map((x) =>
      button(x.start ? "Download --against CSV" : "Download CSV", () => download(x)),
    ),
    button("Load CSV", () => chooser.click()),
    undoButton(),
  );
  live(byId("unsaved"), (node) => {
    const words = "This browser's storage is full or blocked. Download the CSV to save your work.";
    setText(node, atRisk() ? words : "");
  });
  live(byId("labels"), (node) => node.replaceChildren(...knownLabels().map((x) => new Option(x))));
  addEventListener("beforeunload", (event) => atRisk() && event.preventDefault());
}
