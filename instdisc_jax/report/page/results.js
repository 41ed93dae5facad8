// What the decisions come to: the files to remove, and every picture that has a decision.

import { data, gallery, groupOf } from "page/data.js";
import { decided, fateOf, isKept, leaving } from "page/decisions.js";
import { button, code, count, element, live, note, number, row, setText } from "page/dom.js";
import { facts, figure } from "page/figures.js";
import { list } from "page/list.js";
import { ask } from "page/messages.js";
import { choose, decide, record } from "page/steps.js";

/** @param {number} picture */
function removal(picture) {
  const why = live(element("span", { className: "why" }), (node) => {
    const { twin } = fateOf(picture);
    const rest = groupOf(picture).some(isKept) ? "a copy stays" : "no copy stays";
    setText(node, twin === undefined ? `dropped: ${rest}` : `a copy of ${data.ids[twin]}`);
  });
  const keep = button("Keep", () => decide([choose(picture, "keep")]), data.ids[picture]);
  return [figure(picture, keep, facts(picture), why)];
}

export function removalsView() {
  /** @param {number} picture */
  const hasTwin = (picture) => Number(fateOf(picture).twin !== undefined);
  return list({
    title: (total) => `${count(total, "file")} to remove`,
    intro: [
      note(
        "The CSV marks just these as remove or drop. Those that you dropped come first. The page deletes nothing.",
      ),
    ],
    items: () => leaving().sort((a, b) => hasTwin(a) - hasTwin(b)),
    render: removal,
    layout: "grid",
  });
}

async function withdraw() {
  const question = `Withdraw your decisions on ${count(decided().length, "picture")}, in every tab?`;
  if (!decided().length || !(await ask(question, { Withdraw: true }))) return;
  record(decided().map((n) => [n, { choice: undefined, label: undefined, split: undefined }]));
}

export function decisionsView() {
  return list({
    title: (total) => `Decisions on ${count(total, "picture")}`,
    intro: [
      note(
        `They stay in this browser. The CSV lists all ${number(gallery.end)} pictures with their labels, splits and actions, and commands leave out those to remove or drop:`,
      ),
      code(data.commands.eval),
      code(data.commands.train),
      row([button("Withdraw all my decisions", withdraw)]),
    ],
    items: decided,
    render: (n) => [figure(n)],
    layout: "grid",
  });
}
