// Decoded thumbnails for the map. Small tiles get a small copy, which is quick to draw and to keep.

import { thumbnails } from "page/data.js";
import { element } from "page/dom.js";

const SMALL = 96;
const MOST_KEPT = 4000;

/** @type {Map<number, {full: HTMLImageElement, small?: ImageBitmap}>} */
const kept = new Map();

/**
 * Nothing, until it has been decoded; `whenReady` is then called.
 * @param {number} picture
 * @param {number} side Of the tile, in the screen's pixels.
 * @param {() => void} whenReady
 */
export function imageOf(picture, side, whenReady) {
  const entry = kept.get(picture) ?? { full: element("img", { src: thumbnails[picture] }) };
  entry.full.onload ??= async () => {
    const { width, height } = entry.full;
    const resizeWidth = Math.ceil(width * Math.min(SMALL / Math.max(width, height), 1));
    entry.small = await createImageBitmap(entry.full, { resizeWidth, resizeQuality: "medium" });
    whenReady();
  };
  kept.delete(picture); // So the first is the one unused for longest.
  kept.set(picture, entry);
  if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value ?? -1);
  return entry.small && side > SMALL ? entry.full : entry.small;
}
