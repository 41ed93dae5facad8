// Copies side by side, the user's choices among them, and the CSV of those.

import { data } from "page/data.js";
import { element, note, number, row } from "page/dom.js";
import { facts, figure, paged } from "page/figures.js";

/** @typedef {import("page/data.js").Member} Member */

const [KEEP, REMOVE, ACTION] = ['"keep"', '"remove"', 1];
const STORE = `instdisc choices ${data.source}`;

/** @type {Record<string, boolean>} */
let choices = {};
let warning = "";
try {
  choices = JSON.parse(localStorage.getItem(STORE) ?? "{}");
} catch {
  warning = " This browser lets the page store nothing, so download the CSV before you leave.";
}

/**
 * A choice holds only for the same group: in another, it might remove the last copy.
 * @param {Member[]} group
 * @param {Member} member
 */
const keyOf = (group, member) => JSON.stringify([group[0], member].map((x) => x.cells.slice(2)));

/** @param {Member[]} group */
function kept(group) {
  const proposed = group.map((member) => member.cells[ACTION] === KEEP);
  const chosen = group.map((member, n) => choices[keyOf(group, member)] ?? proposed[n]);
  return chosen.includes(true) ? chosen : proposed;
}

function download() {
  const rows = data.groups.flatMap((group) =>
    kept(group).map((keep, n) => group[n].cells.with(ACTION, keep ? KEEP : REMOVE)),
  );
  const lines = [data.columns, ...rows].map((cells) => `${cells.join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  element("a", { href, download: "duplicates.csv" }).click();
}

/** @param {Member[]} group */
function sideBySide(group) {
  const boxes = kept(group).map((checked) => element("input", { type: "checkbox", checked }));
  const figures = group.map((member, n) => {
    const box = boxes[n];
    box.onchange = () => {
      box.checked ||= !boxes.some((x) => x.checked);
      choices[keyOf(group, member)] = box.checked;
      if (!warning) localStorage.setItem(STORE, JSON.stringify(choices));
    };
    const label = element("label", {}, box, " Keep");
    const lines = [facts(member.picture), member.kind || "the best", label];
    return Object.assign(figure(member.picture, ...lines), { className: "copy" });
  });
  return row(figures, "group");
}

export function duplicatesView() {
  const [groups, pages] = paged(data.groups, 25);
  return [
    note(
      `Groups of copies: ${number(data.groups.length)}. Tick those to keep, at least one in a group. Nothing is deleted: your choices stay in this browser, and go into the CSV.${warning}`,
    ),
    element("button", { id: "download", onclick: download }, "Download CSV"),
    ...groups.map(sideBySide),
    pages,
    note("This writes the same CSV, as first proposed:"),
    element("code", {}, data.commands.duplicates),
  ];
}
