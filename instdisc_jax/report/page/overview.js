// The first view's top: what the collection holds, what needs attention, and the verdict.

import { toView } from "page/address.js";
import { bytesOf, data, gallery, picturesOf, thumbnails } from "page/data.js";
import { choiceOf, givenLabel, isKept, labelOf } from "page/decisions.js";
import { button, byId, code, count, element, live, note, number, setText, size } from "page/dom.js";
import { anchor } from "page/figures.js";
import {
  awaitsReview,
  isAgainst,
  leakedCount,
  leakGroups,
  reviewGroups,
  stillLeaks,
} from "page/groups.js";
import { decide } from "page/steps.js";

const PREVIEWED = 6;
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

/**
 * Returns a link to a list, with how much of it is still open. It is hidden if the list is empty.
 * @param {string} view
 * @param {[string, string]} nouns For one, and for many.
 * @param {() => number} total
 */
function entry(view, nouns, total, open = total) {
  const [words, progress] = [element("span", {}), element("small", {})];
  return live(element("li", {}, anchor(toView(view), words, progress)), (node) => {
    const [all, left] = [total(), open()];
    node.hidden = !all;
    setText(words, count(all, ...nouns));
    setText(progress, left < all ? ` (${number(left)} open)` : "");
  });
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => boolean} isOpen
 * @returns {[() => number, () => number]}
 */
const tally = (items, isOpen = () => true) => [
  () => items.length,
  () => items.filter(isOpen).length,
];

/** No score tells junk from a rare picture, so the highest are always shown, to be judged by eye. */
function unusualEntry() {
  const highest = data.outliers.map((x) => x.picture);
  const previews = highest.slice(0, PREVIEWED).filter((n) => thumbnails[n]);
  const node = data.scores.unusual
    ? entry(
        "outliers",
        ["outlier", "outliers"],
        ...tally(highest.slice(0, data.scores.unusual), (n) => !choiceOf(n)),
      )
    : element("li", { hidden: !highest.length }, anchor(toView("outliers"), "Most unusual"));
  node.firstElementChild?.append(
    ...previews.map((n) => element("img", { src: thumbnails[n], alt: "" })),
  );
  return node;
}

function attention() {
  const unlabelled = pictures.filter((n) => !data.labels[n]);
  const doubted = data.doubts.map((x) => x.picture);
  const leaking = () => leakedCount(leakGroups().filter(stillLeaks));
  const copies = [
    entry("duplicates", ["group of copies", "groups of copies"], ...tally(data.groups)),
    entry(
      "duplicates",
      ["group to review", "groups to review"],
      ...tally(reviewGroups, awaitsReview),
    ),
  ];
  return [
    entry("leaks", ["leaked picture", "leaked pictures"], leakedCount, leaking),
    unusualEntry(),
    ...(isAgainst ? [] : copies),
    entry(
      "labels",
      ["doubtful label", "doubtful labels"],
      ...tally(doubted, (n) => isKept(n) && !givenLabel(n)),
    ),
    entry(
      "clusters",
      ["picture to label", "pictures to label"],
      ...tally(unlabelled, (n) => isKept(n) && !labelOf(n)),
    ),
    entry("left-out", ["file left out", "files left out"], ...tally(data.leftOut)),
  ];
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
  byId("verdict").className = kind;
  byId("verdict").append(
    element(
      "summary",
      {},
      headline,
      element("small", {}, advice.length ? " Why, and what to try" : " Why"),
    ),
    items,
  );
}
