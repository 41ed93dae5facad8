// Writes the decisions as a CSV that the commands take as a SOURCE.

import { bytesOf, collectionOf, data, pathOf, picturesOf } from "page/data.js";
import { fateOf, givenLabel, isChosen, labelOf, splitOf } from "page/decisions.js";
import { write } from "page/table.js";

/**
 * Returns what the column copy_of calls the twin: its id, after its source if that is another.
 * @param {number} twin
 * @param {number} picture
 */
export function twinName(twin, picture) {
  const [collection, id] = [collectionOf(twin), data.ids[twin]];
  return collection === collectionOf(picture) ? id : `${collection.source}//${id}`;
}

/** @param {number} picture */
function recordOf(picture) {
  const [{ action, twin }, path, label] = [fateOf(picture), pathOf(picture), labelOf(picture)];
  const decided = [isChosen(picture) && "action", givenLabel(picture) !== undefined && "label"];
  return {
    ...(path ? { path } : { source: collectionOf(picture).source }),
    label,
    split: splitOf(picture),
    action,
    id: data.ids[picture],
    copy_of: twin === undefined ? "" : twinName(twin, picture),
    bytes: `${bytesOf(picture)}`,
    decided: decided.filter(Boolean).join(" "),
    digest: data.digests[picture],
    spelling: label && `[${label}]`, // A spreadsheet turns 007 into 7, but leaves this alone.
  };
}

/**
 * Returns a file with a row for every picture, in the page's sample or not.
 * @param {import("page/data.js").Collection} collection
 */
export const toCsv = (collection) => write(picturesOf(collection).map(recordOf));
