// Shows whatever the address names.

import { amend, get, go, toView } from "page/address.js";
import { showBar } from "page/bar.js";
import { data } from "page/data.js";
import { showDialog } from "page/dialog.js";
import { byId } from "page/dom.js";
import { duplicatesView, leakedCount, leaksView } from "page/duplicates.js";
import { anchor, nameOf } from "page/figures.js";
import { foundView, matches } from "page/find.js";
import { clustersView, selectionView } from "page/labelling.js";
import { showMap } from "page/map.js";
import { showOverview } from "page/overview.js";
import { trainingView } from "page/training.js";
import { decisionsView, doubtsView, leftOutView, outliersView } from "page/views.js";

/** @type {Record<string, {render: () => Node[], tab?: string | false}>} */
const VIEWS = {
  "": { render: () => [], tab: "Map" },
  duplicates: { render: duplicatesView, tab: "Duplicates" },
  leaks: { render: leaksView, tab: leakedCount > 0 && "Leaks" },
  outliers: { render: outliersView, tab: "Outliers" },
  labels: { render: doubtsView, tab: data.labels.some(Boolean) && "Doubtful labels" },
  clusters: { render: clustersView, tab: "Clusters" },
  "left-out": { render: leftOutView, tab: data.leftOut.length > 0 && "Left out" },
  training: {
    render: trainingView,
    tab: data.training ? "Training" : data.evaluations.length > 0 && "Evaluations",
  },
  selection: { render: selectionView },
  decisions: { render: decisionsView },
  found: { render: foundView },
};
const tabs = Object.entries(VIEWS).flatMap(([view, { tab }]) =>
  tab ? [{ view, node: anchor(toView(view), tab) }] : [],
);
const find = /** @type {HTMLInputElement} */ (byId("find"));
let listed = "";

function show() {
  const view = Object.hasOwn(VIEWS, get("view")) ? get("view") : "";
  const focused = document.activeElement;
  for (const tab of tabs) tab.node.ariaCurrent = tab.view === view ? "page" : null;
  [byId("atlas").hidden, find.value] = [view !== "", get("find")];
  showDialog();
  if (!view) showMap();
  // A list stays as it is beneath the dialog, so that focus and scrolling come back to it.
  const wanted = JSON.stringify([
    view,
    ...(view ? ["page", "find", "only", "region"].map(get) : []),
  ]);
  if (wanted === listed) return;
  const turned = listed && !byId("head").contains(focused);
  listed = wanted;
  byId("list").replaceChildren(...VIEWS[view].render());
  if (turned) byId(view ? "list" : "map").focus({ preventScroll: true });
  if (turned) byId(view ? "head" : "controls").scrollIntoView();
}

function search() {
  const changes = toView("found", { find: find.value });
  if (get("view") !== "found") return go(changes);
  amend(changes);
  show();
}

find.oninput = search;
byId("search").onsubmit = (event) => {
  event.preventDefault();
  search();
  const found = matches(find.value);
  if (found.length === 1) go({ picture: nameOf(found[0]) });
};
byId("tabs").append(...tabs.map((tab) => tab.node));
showOverview();
showBar();
addEventListener("popstate", show);
show();
