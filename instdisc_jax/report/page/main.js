// Shows whatever the address names.

import "page/clicks.js";
import { amend, get, go, toView } from "page/address.js";
import { showBar } from "page/bar.js";
import { data } from "page/data.js";
import { showDialog } from "page/dialog.js";
import { byId, live } from "page/dom.js";
import { duplicatesView, leaksView } from "page/duplicates.js";
import { anchor, nameOf } from "page/figures.js";
import { foundView, matches } from "page/find.js";
import { isAgainst, leakedCount } from "page/groups.js";
import { clustersView, selectionView } from "page/labelling.js";
import { showMap } from "page/map.js";
import { showOverview } from "page/overview.js";
import { decisionsView, removalsView } from "page/results.js";
import { trainingView } from "page/training.js";
import { doubtsView, leftOutView, outliersView } from "page/views.js";

/** @type {Record<string, {render: () => Node[], tab?: string | false, shown?: () => boolean}>} */
const VIEWS = {
  "": { render: () => [], tab: "Map" },
  duplicates: { render: isAgainst ? leaksView : duplicatesView, tab: !isAgainst && "Duplicates" },
  leaks: { render: leaksView, tab: "Leaks", shown: () => isAgainst || leakedCount() > 0 },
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
  removals: { render: removalsView },
  found: { render: foundView },
};
const tabs = Object.entries(VIEWS).flatMap(([view, { tab, shown = () => true }]) => {
  if (!tab) return [];
  const node = live(anchor(toView(view), tab), (link) => {
    link.hidden = !shown();
  });
  return [{ view, node }];
});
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
    ...(view ? ["page", "find", "only", "region", "cause"].map(get) : []),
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
  const [first, ...others] = matches(find.value);
  if (typeof first === "number" && !others.length) go({ picture: nameOf(first) });
};
byId("tabs").append(...tabs.map((tab) => tab.node));
showOverview();
showBar();
addEventListener("popstate", show);
show();
