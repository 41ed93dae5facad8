// The lists of groups of copies: all of them, those held for one reason, and the leaks.

import { get, toView } from "page/address.js";
import { card } from "page/cards.js";
import { data } from "page/data.js";
import { actionOf } from "page/decisions.js";
import { button, count, element, joined, live, note, number, row, setText } from "page/dom.js";
import { anchor } from "page/figures.js";
import {
  closeLeak,
  isAgainst,
  keptIn,
  leakedCount,
  leakGroups,
  leaks,
  picturesIn,
  reviewGroups,
  stillLeaks,
} from "page/groups.js";
import { list } from "page/list.js";
import { choose, decide } from "page/steps.js";

/** @typedef {{group: import("page/groups.js").Group, member: import("page/data.js").Member}} Copy */

const MOST_CAUSES = 5;

/** Returns the copies to review by their cause, the commonest first. Leaks have their own list. */
function byCause() {
  const copies = reviewGroups
    .filter((group) => !leaks(picturesIn(group)))
    .flatMap((group) => group.map((member) => ({ group, member })))
    .filter(({ member }) => member.action === "review");
  const causes = Map.groupBy(copies, ({ member }) => member.cause.toWellFormed());
  return new Map([...causes].sort((a, b) => b[1].length - a[1].length));
}

/**
 * Returns a line that settles at once all the copies that still wait for one reason.
 * @param {[string, Copy[]]} entry
 */
function causeLine([cause, copies]) {
  const waiting = () => copies.filter(({ member }) => actionOf(member.picture) === "review");
  const keep = () => decide(waiting().map(({ member }) => choose(member.picture, "keep")));
  function remove() {
    const going = new Set(waiting().map(({ member }) => member.picture));
    decide(
      waiting().flatMap(({ group, member }) => {
        const twin = keptIn(group).find((n) => !going.has(n));
        return twin === undefined ? [] : [choose(member.picture, "remove", twin)];
      }),
    );
  }
  const kinds = [...Map.groupBy(copies, ({ member }) => member.kind)];
  const parts = joined(kinds.map(([kind, some]) => `${number(some.length)} ${kind}`));
  const words = `${count(copies.length, "copy", "copies")} (${parts}): ${cause}`;
  const left = live(element("span", { role: "status" }), (node) => {
    setText(node, `${number(waiting().length)} open`);
  });
  const buttons = [button("Keep these", keep, cause), button("Remove these", remove, cause)];
  return row([...buttons, anchor(toView("duplicates", { cause }), words), left], "controls cause");
}

export function duplicatesView() {
  const causes = byCause();
  const chosen = causes.get(get("cause"));
  const shared = [...causes].filter(([, copies]) => copies.length > 1).slice(0, MOST_CAUSES);
  const items = new Set(chosen?.map(({ group }) => group) ?? [...reviewGroups, ...data.groups]);
  const leaking = count(leakGroups().length, "group");
  const intro = [
    note(
      "Tick the pictures to keep. Those to review come first: each may hold something that the original lacks, and is kept until you decide. No file is deleted; the CSV lists what to remove.",
    ),
    ...(chosen ? [causeLine([get("cause"), chosen])] : shared.map(causeLine)),
    ...(leakedCount() ? [note(anchor(toView("leaks"), `${leaking} in more than one split`))] : []),
  ];
  return list({
    title: (total) => count(total, "group of copies", "groups of copies"),
    intro,
    items: [...items],
    render: card,
  });
}

export function leaksView() {
  const open = () => leakGroups().filter(stillLeaks);
  const closeAll = () => decide(open().flatMap(closeLeak));
  const remaining = live(element("span", { role: "status" }), (node) => {
    setText(node, `Groups that still leak: ${number(open().length)}.`);
  });
  const [ours, theirs] = data.collections.map(({ name }) => name);
  const words = isAgainst
    ? `These pictures of ${theirs}, which is taken to be held out, have a copy or look-alike in ${ours}`
    : "These held-out pictures have a copy or look-alike in another split";
  return list({
    title: () => count(leakedCount(), "leaked picture"),
    intro: [
      note(`${words}, which can inflate accuracy.`),
      row([button("Keep only held-out, in every group", closeAll), remaining], "controls"),
    ],
    items: leakGroups,
    render: card,
  });
}
