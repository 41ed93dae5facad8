// Groups of copies side by side, and the choice of which to keep.

import { toView } from "page/address.js";
import { checkbox, dropButton, labelForm } from "page/controls.js";
import { collectionOf, data } from "page/data.js";
import { actionOf, choose, decide, isKept, labelOf } from "page/decisions.js";
import { button, count, element, joined, live, note, number, row, setText } from "page/dom.js";
import { anchor, facts, figure, nameOf } from "page/figures.js";
import { list } from "page/list.js";

/** @typedef {import("page/data.js").Member[]} Group */

/** @param {Group} group */
const picturesIn = (group) => group.map((member) => member.picture);

/** @param {Group} group */
const keptIn = (group) => picturesIn(group).filter(isKept);

/** @param {number} picture */
const isHeldOut = (picture) => data.heldOut.includes(data.splits[picture]);

/** @param {number[]} pictures */
const splitsOf = (pictures) => new Set(pictures.map((n) => data.splits[n]));

/** @param {number[]} pictures */
const leaks = (pictures) => pictures.some(isHeldOut) && splitsOf(pictures).size > 1;

export const reviewGroups = data.groups.filter((x) => x.some(({ action }) => action === "review"));
export const leakGroups = data.groups.filter((group) => leaks(picturesIn(group)));
export const leakedCount = leakGroups.flatMap(picturesIn).filter(isHeldOut).length;

/** @param {Group} group */
export const awaitsReview = (group) => picturesIn(group).some((n) => actionOf(n) === "review");

/** @param {Group} group */
export const stillLeaks = (group) => leaks(keptIn(group));

/**
 * Returns the changes that keep these pictures, and remove the rest of their group.
 * @param {Group} group
 * @param {number[]} kept At least one.
 */
const keepOnly = (group, kept) =>
  picturesIn(group)
    .filter((n) => kept.includes(n) || actionOf(n) !== "drop")
    .map((n) => (kept.includes(n) ? choose(n, "keep") : choose(n, "remove", kept[0])));

/**
 * Returns the changes that leave a group in one held-out split.
 * @param {Group} group
 */
function closeLeak(group) {
  const heldOut = keptIn(group).filter(isHeldOut);
  return keepOnly(
    group,
    heldOut.filter((n) => data.splits[n] === data.splits[heldOut[0]]),
  );
}

/**
 * Unticking the last picture keeps the best of the others, so that no slip loses them all.
 * @param {Group} group
 * @param {number} picture
 * @param {boolean} keep
 */
function tick(group, picture, keep) {
  const kept = picturesIn(group).filter((n) => (n === picture ? keep : isKept(n)));
  const others = picturesIn(group).filter((n) => n !== picture && actionOf(n) !== "drop");
  if (kept.length || others.length) decide(keepOnly(group, kept.length ? kept : [others[0]]));
  else decide([choose(picture, "drop")]);
}

/**
 * Returns in words what the group is left with, and any problem with that.
 * @param {Group} group
 */
function outcome(group) {
  const kept = keptIn(group);
  if (!kept.length) return { left: "", problem: "Nothing of this group is kept." };
  const names = kept.length > 3 ? [count(kept.length, "picture")] : kept.map((n) => data.ids[n]);
  const labels = new Set(kept.map(labelOf).filter(Boolean));
  const problems = [
    !isKept(group[0].picture) && `The original (${facts(group[0].picture)}) is not kept.`,
    labels.size > 1 && `Conflict: the kept pictures are labelled ${joined(labels)}.`,
    leaks(kept) && `Leak: this picture is kept in ${joined(splitsOf(kept))}.`,
  ];
  const only = kept.length === 1 ? ` (${facts(kept[0])})` : "";
  return {
    left: `Left with ${joined(names)}${only}.`,
    problem: problems.filter(Boolean).join(" "),
  };
}

/**
 * @param {Group} group
 * @param {number} picture
 */
export const keepBox = (group, picture) =>
  checkbox(
    "Keep",
    picture,
    () => isKept(picture),
    (keep) => tick(group, picture, keep),
  );

/** @param {Group} group */
export function outcomeLine(group) {
  const [left, problem] = [element("span", {}), element("strong", { className: "problem" })];
  return live(element("p", { className: "outcome", role: "status" }, left, " ", problem), () => {
    const words = outcome(group);
    setText(left, words.left);
    setText(problem, words.problem);
  });
}

/**
 * @param {Group} group
 * @param {import("page/data.js").Member} member
 */
function copy(group, { picture, kind, action, reason }) {
  const lines = [facts(picture), kind || "the original"];
  if (data.heldOut.length) lines.push(`in ${data.splits[picture]}`);
  if (data.collections.length > 1) lines.push(`of ${collectionOf(picture).source}`);
  const compare = anchor({ compare: nameOf(picture) }, "Compare");
  compare.ariaLabel = `Compare ${data.ids[picture]} with the original`;
  const why =
    action === "review" ? [element("strong", { className: "reason" }, `Review: ${reason}`)] : [];
  return figure(picture, row([keepBox(group, picture), kind && compare]), ...lines, ...why);
}

/**
 * @template {HTMLElement} Kind
 * @param {Kind} node
 * @param {() => boolean} condition
 */
const shownWhen = (node, condition) =>
  live(node, () => {
    node.hidden = !condition();
  });

/** @param {Group} group */
function card(group) {
  const subject = `the group of ${data.ids[group[0].picture]}`;
  const accept = () => decide(keepOnly(group, keptIn(group)));
  const relabel = labelForm(() => keptIn(group), subject, "One label");
  const controls = [
    shownWhen(button("Accept as ticked", accept, subject), () => awaitsReview(group)),
    shownWhen(
      button("Keep only held-out", () => decide(closeLeak(group)), subject),
      () => stillLeaks(group),
    ),
    dropButton(() => picturesIn(group), subject, "Drop all"),
    shownWhen(relabel, () => new Set(keptIn(group).map(labelOf).filter(Boolean)).size > 1),
  ];
  const figures = group.map((member) => copy(group, member));
  return [row(figures, "copies"), outcomeLine(group), row(controls)];
}

export function duplicatesView() {
  const items = [...new Set([...reviewGroups, ...data.groups])];
  const intro = [
    note(
      "Tick the pictures to keep. Those to review come first: each may hold something that the original lacks, and is kept until you decide. No file is deleted; the CSV lists what to remove.",
    ),
  ];
  if (leakedCount)
    intro.push(
      note(anchor(toView("leaks"), `${count(leakGroups.length, "group")} in more than one split`)),
    );
  return list({
    title: count(items.length, "group of copies", "groups of copies"),
    intro,
    items,
    render: card,
  });
}

export function leaksView() {
  const closeAll = () => decide(leakGroups.filter(stillLeaks).flatMap(closeLeak));
  const remaining = live(element("span", { role: "status" }), (node) => {
    setText(node, `Groups that still leak: ${number(leakGroups.filter(stillLeaks).length)}.`);
  });
  return list({
    title: count(leakedCount, "leaked picture"),
    intro: [
      note(
        "These held-out pictures have a copy or look-alike in another split, which can inflate accuracy.",
      ),
      row([button("Keep only held-out, in every group", closeAll), remaining], "controls"),
    ],
    items: leakGroups,
    render: card,
  });
}
