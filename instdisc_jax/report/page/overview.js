// The first view's top: what the collection holds, what needs attention, and the verdict.

import { toView } from "page/address.js";
import { bytesOf, data, gallery, picturesOf } from "page/data.js";
import { choiceOf, decide, givenLabel, isKept, labelOf } from "page/decisions.js";
import { button, byId, code, count, element, live, note, number, setText, size } from "page/dom.js";
import {
  awaitsReview,
  leakedCount,
  leakGroups,
  reviewGroups,
  stillLeaks,
} from "page/duplicates.js";
import { anchor } from "page/figures.js";

const pictures = picturesOf(gallery);

function holdings() {
  const classes = new Set(pictures.map((n) => data.labels[n]).filter(Boolean)).size;
  const splits = [...Map.groupBy(pictures, (n) => data.splits[n])];
  const parts = splits.map(([name, some]) => `${number(some.length)} ${name}`).join(", ");
  return [
    `${count(pictures.length, "picture")} (${size(pictures.reduce((sum, n) => sum + bytesOf(n), 0))})`,
    classes ? ` in ${count(classes, "class", "classes")}` : " without labels",
    splits.length > 1 ? `: ${parts}. ` : ". ",
    data.encoder,
    data.gone ? " The folder is gone, so stored grey sketches stand in." : "",
  ].join("");
}

/** Returns a link for each list that has something in it, with how much is still open. */
function attention() {
  const unusual = data.outliers.slice(0, data.scores.unusual).map((x) => x.picture);
  const unlabelled = pictures.filter((n) => !data.labels[n]);
  const doubted = data.doubts.map((x) => x.picture);
  /** @type {[string, number, string, string, (() => number)?][]} */
  const lists = [
    [
      "leaks",
      leakedCount,
      "leaked picture",
      "leaked pictures",
      () => leakGroups.filter(stillLeaks).length,
    ],
    ["duplicates", data.groups.length, "group of copies", "groups of copies"],
    [
      "duplicates",
      reviewGroups.length,
      "group to review",
      "groups to review",
      () => reviewGroups.filter(awaitsReview).length,
    ],
    [
      "outliers",
      data.scores.unusual,
      "outlier",
      "outliers",
      () => unusual.filter((n) => !choiceOf(n)).length,
    ],
    [
      "labels",
      doubted.length,
      "doubtful label",
      "doubtful labels",
      () => doubted.filter((n) => isKept(n) && !givenLabel(n)).length,
    ],
    [
      "clusters",
      unlabelled.length,
      "picture to label",
      "pictures to label",
      () => unlabelled.filter((n) => isKept(n) && !labelOf(n)).length,
    ],
    ["left-out", data.leftOut.length, "file left out", "files left out"],
  ];
  return lists
    .filter(([, total]) => total)
    .map(([view, total, one, many, open = () => total]) => {
      const progress = live(element("small", {}), (node) => {
        setText(node, open() < total ? ` (${number(open())} open)` : "");
      });
      return element("li", {}, anchor(toView(view), count(total, one, many), progress));
    });
}

function remarks() {
  const mapped = data.cells.filter(Boolean).length;
  const found = [];
  if (data.notClasses) {
    const nested = pictures.filter((n) => data.ids[n].includes("/"));
    const adopt = () =>
      decide(
        nested.filter((n) => !labelOf(n)).map((n) => [n, { label: data.ids[n].split("/")[0] }]),
      );
    found.push(note(data.notClasses, " ", button("Use the folders as labels", adopt)));
  }
  if (mapped < gallery.end) {
    const words = `This page shows a sample of ${number(mapped)}; its lists and the CSV cover all. To see all in Embedding Atlas, export them:`;
    found.push(note(words, code(data.commands.export)));
  }
  return found;
}

export function showOverview() {
  document.title = byId("title").textContent = data.title;
  byId("summary").textContent = holdings();
  byId("attention").append(...attention());
  byId("remarks").append(...remarks());
  const { kind, headline, facts, advice } = data.verdict;
  const steps = advice.map(([words, command]) =>
    element("li", {}, words, command && code(command)),
  );
  const items = element("ul", {}, ...facts.map((fact) => element("li", {}, fact)), ...steps);
  Object.assign(byId("verdict"), { className: kind, open: !["good", "unknown"].includes(kind) });
  byId("verdict").append(element("summary", {}, headline), items);
}
