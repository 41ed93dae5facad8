// The views that list pictures or files.

import { get } from "page/address.js";
import { data, labelOf } from "page/data.js";
import { note, number, row, table } from "page/dom.js";
import { figure, paged } from "page/figures.js";

/** @param {string} text */
const folded = (text) => text.normalize("NFC").toLowerCase();

export function foundView() {
  const wanted = folded(get("find"));
  const found = [...data.ids.keys()].filter((n) => folded(data.ids[n]).includes(wanted));
  const [pictures, pages] = paged(found, 60);
  return [
    note(`Names that match: ${number(found.length)}.`),
    row(pictures.map((n) => figure(n))),
    pages,
  ];
}

/** @param {number[]} pictures One, and then its nearest. */
const beside = (pictures) =>
  row(
    pictures.map((n) => figure(n, labelOf(n))),
    "odd",
  );

export function outliersView() {
  const words = "The pictures least like any other, each before its nearest. Copies count once.";
  return [note(words), ...data.outliers.map(beside)];
}

export function doubtsView() {
  const [doubts, pages] = paged(data.doubts, 25);
  return [
    note("Pictures whose neighbours agree on another label, the surest first."),
    ...doubts.flatMap(([picture, label, share]) => [
      note(
        `Labelled ${labelOf(picture)}, but ${Math.round(100 * share)}% of the vote is for ${data.classes[label]}:`,
      ),
      beside([picture, ...data.neighbors[picture].slice(0, 5)]),
    ]),
    pages,
  ];
}

export function leftOutView() {
  const [files, pages] = paged(data.leftOut, 500);
  const words = `Left out: ${number(data.leftOut.length)}. Hidden files, and those not named as pictures, are not listed.`;
  return [note(words), table(["File", "Reason"], files), pages];
}
