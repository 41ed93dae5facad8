// Writes the page's head, and shows whatever the address names.

import { amend, get, go } from "page/address.js";
import { data } from "page/data.js";
import { byId, element, number } from "page/dom.js";
import { duplicatesView } from "page/duplicates.js";
import { anchor, pictureNamed } from "page/figures.js";
import { doubtsView, foundView, leftOutView, outliersView } from "page/lists.js";
import { showMap } from "page/map.js";
import { showPicture } from "page/picture.js";
import { trainingView } from "page/training.js";

/** @type {Record<string, () => Node[]>} */
const VIEWS = {
  duplicates: duplicatesView,
  outliers: outliersView,
  labels: doubtsView,
  "left-out": leftOutView,
  training: trainingView,
  found: foundView,
};
const TABS = [
  ["", "Map"],
  ["duplicates", `Duplicates (${number(data.groups.length)})`],
  ["outliers", "Outliers"],
  ...(data.classes.length ? [["labels", "Doubtful labels"]] : []),
  ["left-out", `Left out (${number(data.leftOut.length)})`],
  ["training", "Training"],
].map(([view, title]) => ({ view, node: anchor({ view, page: "", find: "" }, title) }));
const find = /** @type {HTMLInputElement} */ (byId("find"));
let listed = "";

function writeHead() {
  document.title = byId("title").textContent = data.title;
  byId("summary").append(`${number(data.total)} pictures of ${data.source}, at step ${data.step}.`);
  if (data.gone) byId("summary").append(" The folder is gone, so stored grey sketches stand in.");
  if (data.cells.length < data.total) {
    const words = ` This page has a sample of ${number(data.cells.length)}; their neighbours and the duplicates come from all. To see all in Embedding Atlas, export them:`;
    byId("summary").append(words, element("code", {}, data.commands.export));
  }
  const { kind, headline, facts, advice } = data.verdict;
  const steps = advice.map(([words, command]) =>
    element("li", {}, words, command && element("code", {}, command)),
  );
  const items = element("ul", {}, ...facts.map((fact) => element("li", {}, fact)), ...steps);
  Object.assign(byId("verdict"), { className: kind, open: kind !== "good" || innerWidth >= 700 });
  byId("verdict").append(element("summary", {}, headline), items);
  byId("tabs").append(...TABS.map((tab) => tab.node));
}

function show() {
  const view = Object.hasOwn(VIEWS, get("view")) ? get("view") : "";
  for (const tab of TABS) tab.node.ariaCurrent = tab.view === view ? "page" : null;
  [byId("atlas").hidden, find.value] = [view !== "", get("find")];
  showPicture(pictureNamed(get("picture")));
  if (!view) showMap();
  // A list stays as it is beneath a picture, so that focus and scrolling come back to it.
  const wanted = JSON.stringify([view, get("page"), get("find")]);
  if (wanted === listed) return;
  const turned = byId("list").contains(document.activeElement);
  listed = wanted;
  byId("list").replaceChildren(...(view ? VIEWS[view]() : []));
  if (turned) byId(view ? "list" : "map").focus();
  if (turned && view) byId("list").scrollIntoView();
}

find.oninput = () => {
  const changes = { view: "found", find: find.value, page: "" };
  if (get("view") !== "found") return go(changes);
  amend(changes);
  show();
};
writeHead();
addEventListener("hashchange", show);
show();
