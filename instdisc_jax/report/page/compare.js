// A copy beside its original, both large, and where they differ.

import { keepBox, outcomeLine } from "page/cards.js";
import { data, membership, thumbnails } from "page/data.js";
import { element, heading, note, number, row } from "page/dom.js";
import { facts, figure } from "page/figures.js";
import { zoomSlider } from "page/zoom.js";

const WHOLE = [0, 0, 1, 1];
const NOISE = 40; // Of 255. Compression alone changes a pixel by less.
/** The eight ways to turn and mirror a square, as matrices. */
const TURNS = [1, -1].flatMap((x) =>
  [1, -1].flatMap((y) => [
    [x, 0, 0, y],
    [0, x, y, 0],
  ]),
);

/**
 * Returns a part of an image, turned, and stretched to the given size.
 * @param {{image: HTMLImageElement, box: number[], turn: number[]}} part
 * @param {number} width
 * @param {number} height
 */
function pixels({ image, box: [left, top, right, bottom], turn: [a, b, c, d] }, width, height) {
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (
    new OffscreenCanvas(width, height).getContext("2d")
  );
  const [w, h] = [image.naturalWidth, image.naturalHeight];
  context.imageSmoothingQuality = "high";
  context.setTransform(a * width, b * height, c * width, d * height, width / 2, height / 2);
  context.drawImage(
    image,
    left * w,
    top * h,
    (right - left) * w,
    (bottom - top) * h,
    -0.5,
    -0.5,
    1,
    1,
  );
  return context.getImageData(0, 0, width, height);
}

/**
 * Returns each pixel's largest difference in a channel.
 * @param {ImageData} first
 * @param {ImageData} second
 */
function differences({ data: a }, { data: b }) {
  /** @param {number} n */
  const gap = (n) => Math.abs(a[n] - b[n]);
  return new Uint8Array(a.length / 4).map((_, n) =>
    Math.max(gap(4 * n), gap(4 * n + 1), gap(4 * n + 2)),
  );
}

/**
 * Returns the parts of two pictures that agree best, since a copy may be turned or have borders.
 * @param {HTMLImageElement[]} images
 * @param {number[][]} contents Their boxes inside any borders.
 */
function aligned(images, contents) {
  const candidates = [[WHOLE, WHOLE], [WHOLE, contents[1]], contents].flatMap((boxes) =>
    TURNS.map((turn) => {
      const parts = images.map((image, n) => ({ image, box: boxes[n], turn: n ? turn : TURNS[0] }));
      const gaps = differences(pixels(parts[0], 32, 32), pixels(parts[1], 32, 32));
      return { parts, error: gaps.reduce((sum, gap) => sum + gap, 0) };
    }),
  );
  return candidates.reduce((best, x) => (x.error < best.error ? x : best)).parts;
}

/**
 * Paints the original pale, and red where the copy differs. Returns the share that does.
 * @param {HTMLCanvasElement} canvas
 * @param {import("page/data.js").Member[]} pair
 */
async function paint(canvas, pair) {
  const images = pair.map(({ picture }) => element("img", { src: thumbnails[picture] }));
  await Promise.all(images.map((image) => image.decode()));
  const parts = aligned(
    images,
    pair.map((member) => member.box),
  );
  const areas = parts.map(({ image, box: [left, top, right, bottom] }) => [
    image.naturalWidth * (right - left),
    image.naturalHeight * (bottom - top),
  ]);
  // At the smaller one's size, or every edge of the sharper one would count as a difference.
  const scale = Math.min(Math.max(...areas[1]) / Math.max(...areas[0]), 1);
  [canvas.width, canvas.height] = areas[0].map((side) => Math.max(Math.round(side * scale), 1));
  const [original, copy] = parts.map((part) => pixels(part, canvas.width, canvas.height));
  const gaps = differences(original, copy);
  gaps.forEach((gap, n) => {
    const pale = 170 + original.data[4 * n + 1] / 3;
    original.data.set(gap > NOISE ? [200, 20, 20] : [pale, pale, pale], 4 * n);
  });
  canvas.getContext("2d")?.putImageData(original, 0, 0);
  return gaps.filter((gap) => gap > NOISE).length / gaps.length;
}

/** @param {import("page/data.js").Member[]} pair */
const pagesNotes = (pair) =>
  [...new Set(pair)]
    .filter(({ frames }) => frames > 1)
    .map(({ picture, frames }) => {
      const words = `${data.ids[picture]} has ${number(frames)} pages or frames. Only the first is shown and compared.`;
      return Object.assign(note(words), { className: "problem" });
    });

/**
 * Returns the dialog's content, or nothing if the picture is in no group.
 * @param {number} picture
 */
export function comparison(picture) {
  const { group, member } = membership.get(picture) ?? {};
  if (!group || !member) return [];
  const pair = [group[0], member];
  const figures = pair.map((x) =>
    figure(x.picture, facts(x.picture), x.kind || "the original", keepBox(group, x.picture)),
  );
  if (pair.every((x) => thumbnails[x.picture])) {
    const ariaLabel = `Where ${data.ids[picture]} differs from the original`;
    const [canvas, caption] = [
      element("canvas", { role: "img", ariaLabel }),
      element("figcaption", { id: "difference" }),
    ];
    figures.push(element("figure", {}, element("div", { tabIndex: 0 }, canvas), caption));
    paint(canvas, pair).then((share) => {
      caption.textContent = `Red marks where they differ at this size: ${Number((100 * share).toPrecision(2))}% of the picture.`;
    });
  }
  const title =
    member.action === "review" ? `To review: ${member.reason}` : "A copy beside its original";
  const zoom = zoomSlider(figures.map((x) => /** @type {HTMLElement} */ (x.firstChild)));
  return [heading(title), ...pagesNotes(pair), zoom, row(figures, "pair"), outcomeLine(group)];
}
