// A group of copies side by side, and the choice of which to keep.

import { checkbox, dropButton, labelForm } from "page/controls.js";
import { data } from "page/data.js";
import { isKept, labelOf } from "page/decisions.js";
import { button, count, element, joined, live, row, setText } from "page/dom.js";
import { anchor, facts, figure, nameOf } from "page/figures.js";
import {
  awaitsReview,
  closeLeak,
  keepOnly,
  keptIn,
  leaks,
  picturesIn,
  sideOf,
  stillLeaks,
  tick,
} from "page/groups.js";
import { say } from "page/messages.js";
import { decide } from "page/steps.js";

/** @typedef {import("page/groups.js").Group} Group */

/** @param {Group} group */
const keptLabels = (group) => new Set(keptIn(group).map(labelOf).filter(Boolean));

/**
 * Returns in words what the group is left with, and any problem with that.
 * @param {Group} group
 */
function outcome(group) {
  const kept = keptIn(group);
  if (!kept.length) return { left: "", problem: "Nothing of this group is kept." };
  const names = kept.length > 3 ? [count(kept.length, "picture")] : kept.map((n) => data.ids[n]);
  const labels = keptLabels(group);
  const problems = [
    !isKept(group[0].picture) && `The original (${facts(group[0].picture)}) is not kept.`,
    labels.size > 1 && `Conflict: the kept pictures are labelled ${joined(labels)}.`,
    leaks(kept) && `Leak: this picture is kept in ${joined(new Set(kept.map(sideOf)))}.`,
  ];
  const only = kept.length === 1 ? ` (${facts(kept[0])})` : "";
  return {
    left: `Left with ${joined(names)}${only}.`,
    problem: problems.filter(Boolean).join(" "),
  };
}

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
 * @param {number} picture
 */
export function keepBox(group, picture) {
  /** @param {boolean} keep */
  function change(keep) {
    const changes = tick(group, picture, keep);
    decide(changes);
    if (!changes.length) say("That is the last of its group. To keep none, press Drop all.");
  }
  return checkbox("Keep", picture, () => isKept(picture), change);
}

/**
 * @param {Group} group
 * @param {import("page/data.js").Member} member
 */
function copy(group, { picture, kind, action, reason }) {
  const lines = [facts(picture), kind || "the original"];
  if (leaks(picturesIn(group))) lines.push(`in ${sideOf(picture)}`);
  const compare = anchor({ compare: nameOf(picture) }, "Compare");
  compare.ariaLabel = `Compare ${data.ids[picture]} with the original`;
  const why =
    action === "review" ? [element("strong", { className: "reason" }, `Review: ${reason}`)] : [];
  return figure(picture, row([keepBox(group, picture), kind && compare]), ...lines, ...why);
}

/** @param {Group} group */
export function card(group) {
  const subject = `the group of ${data.ids[group[0].picture]}`;
  /**
   * A button that has done its work stays in its place, so that no other slides under the pointer.
   * @param {string} text
   * @param {(group: Group) => boolean} applies
   * @param {(group: Group) => import("page/steps.js").Change[]} changes
   */
  const step = (text, applies, changes) =>
    live(
      button(text, () => applies(group) && decide(changes(group)), subject),
      (node) => {
        node.ariaDisabled = `${!applies(group)}`;
      },
    );
  const controls = [
    group.some(({ action }) => action === "review") &&
      step("Accept as ticked", awaitsReview, () => keepOnly(group, keptIn(group))),
    leaks(picturesIn(group)) && step("Keep only held-out", stillLeaks, closeLeak),
    dropButton(() => picturesIn(group), subject, "Drop all"),
  ];
  const relabel = live(
    labelForm(() => keptIn(group), subject, "One label"),
    (node) => {
      node.hidden = keptLabels(group).size < 2;
    },
  );
  const figures = group.map((member) => copy(group, member));
  const buttons = controls.filter((x) => x !== false);
  return [row(figures, "copies"), row(buttons, "steps"), outcomeLine(group), relabel];
}
