// Draws the map, and keeps its camera in the address.

import { amend, get, go, toView } from "page/address.js";
import { categories } from "page/categories.js";
import { data } from "page/data.js";
import { isKept } from "page/decisions.js";
import { byId, live, number, setText } from "page/dom.js";
import { nameOf, pictureNamed } from "page/figures.js";
import { listen } from "page/gestures.js";
import { imageOf } from "page/images.js";
import { showLegend } from "page/legend.js";
import { Tiles } from "page/tiles.js";

/** @typedef {import("page/tiles.js").Tile} Tile */

const MOST_SCALE = 320;
const canvas = /** @type {HTMLCanvasElement} */ (byId("map"));
const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
const [width, height] = [0, 1].map((n) =>
  data.cells.reduce((most, x) => Math.max(most, x ? x[n] + 1 : 0), 0),
);

/** Its centre in squares, and the pixels that a square takes. */
let camera = { x: 0, y: 0, scale: 1 };
let tiles = new Tiles([]);
let extent = tiles.extent();
/** @type {Map<number, string | undefined>} */
let colours = new Map();
/** @type {number[] | undefined} Two corners of the box being drawn, in pixels from the centre. */
let outline;
/** @type {Tile[]} */
let shown = [];
let [frame, timer] = [0, 0];

/** Tiles never shrink below what a finger, or a mouse, can hit. */
const leastTile = () => (innerWidth < 700 ? 40 : 24);

const level = (scale = camera.scale) => Math.max(Math.ceil(Math.log2(leastTile() / scale)), 0);

/** Returns the scale that shows all of a box. Its margin gives way if that shows more pictures. */
function fitting(box = { width, height }) {
  const most = Math.min(canvas.clientWidth / box.width, canvas.clientHeight / box.height, 160);
  return Math.max(0.92 * most, (1.001 * leastTile()) / 2 ** level(1.1 * most));
}

/**
 * The tile nearest to so many pixels from the centre, and how many tiles away it is.
 * @param {number} right
 * @param {number} down
 */
function nearestTo(right, down) {
  const [x, y] = [camera.x + right / camera.scale, camera.y + down / camera.scale];
  /** @param {Tile} t */
  const distance = (t) =>
    Math.max(Math.abs(t.x + t.side / 2 - x), Math.abs(t.y + t.side / 2 - y)) / t.side;
  const tile = shown.length
    ? shown.reduce((a, b) => (distance(b) < distance(a) ? b : a))
    : undefined;
  return { tile, away: tile ? distance(tile) : Infinity };
}

/** Returns the tile of the picture that the address marks, or else the keyboard's. */
function markedTile() {
  const picture = pictureNamed(get("mark"));
  if (picture >= 0) return shown.find((tile) => tile.picture === picture);
  return canvas.matches(":focus-visible") ? nearestTo(0, 0).tile : undefined;
}

/** @type {(x: number, y: number, width: number, height: number) => void} */
function ring(...box) {
  for (const [strokeStyle, lineWidth] of [
    ["#fff", 11],
    ["#1558d6", 5],
  ]) {
    Object.assign(context, { strokeStyle, lineWidth, globalAlpha: 1 }).strokeRect(...box);
  }
}

function draw() {
  frame = 0;
  const { clientWidth, clientHeight } = canvas;
  const { x, y, scale } = camera;
  const [left, top] = [x - clientWidth / 2 / scale, y - clientHeight / 2 / scale];
  const size = [clientWidth, clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, clientWidth, clientHeight);
  shown = tiles.within(level(), [left, top, 2 * x - left, 2 * y - top]);
  /** @param {Tile} t */
  const square = (t) => [(t.x - left) * scale, (t.y - top) * scale, t.side * scale - 1];
  let waiting = false;
  for (const tile of shown) {
    const [a, b, side] = square(tile);
    context.globalAlpha = isKept(tile.picture) ? 1 : 0.25;
    context.fillStyle = colours.get(tile.picture) ?? "#d5d9e2";
    context.fillRect(a, b, side, side);
    const image = imageOf(tile.picture, side * devicePixelRatio, redraw);
    waiting ||= !image;
    if (!image) continue;
    const fit = (side - 4) / Math.max(image.width, image.height);
    const [w, h] = [image.width * fit, image.height * fit];
    context.drawImage(image, a + (side - w) / 2, b + (side - h) / 2, w, h);
  }
  const marked = markedTile();
  if (marked) {
    const [a, b, side] = square(marked);
    ring(a - 3, b - 3, side + 6, side + 6);
  }
  if (outline) {
    const [a, b, c, d] = outline;
    ring(a + clientWidth / 2, b + clientHeight / 2, c - a, d - b);
  }
  byId("blank").hidden = shown.length > 0;
  // While all is in view there is nothing to pan to, so a finger scrolls the page.
  canvas.classList.toggle("whole", scale <= 1.05 * fitting(extent));
  canvas.ariaBusy = `${waiting}`;
  canvas.dataset.tile = `${2 ** level() * scale}`;
  const counts = `${number(shown.length)} of ${number(tiles.pictures.length)} pictures in view.`;
  setText(byId("status"), marked ? `${counts} Marked: ${data.ids[marked.picture]}` : counts);
}

function redraw() {
  if (!frame) frame = requestAnimationFrame(draw);
}

/** @type {(x: number, y: number, scale: number) => void} */
function look(x, y, scale) {
  camera = { x: Math.min(Math.max(x, 0), width), y: Math.min(Math.max(y, 0), height), scale };
  redraw();
}

const at = () =>
  [camera.x - 0.5, camera.y - 0.5, camera.scale].map((n) => Number(n.toFixed(2))).join();

/** @type {typeof look} */
function move(...place) {
  look(...place);
  clearTimeout(timer); // Browsers limit how often an address may change.
  timer = setTimeout(() => amend({ at: at() }), 100);
}

/** @param {number} scale */
const bounded = (scale) => Math.min(Math.max(scale, fitting() / 2), MOST_SCALE);

/** @param {Tile | undefined} tile */
function open(tile) {
  amend({ at: at() });
  if (tile) go({ picture: nameOf(tile.picture) });
}

/**
 * Lists the pictures of the tiles whose centres lie in a box.
 * @param {number[]} corners In pixels from the centre.
 */
function select([x0, y0, x1, y1]) {
  const side = 2 ** level();
  /** @type {(centre: number, offset: number) => number} */
  const edge = (centre, offset) => Math.round((centre + offset / camera.scale) / side) * side;
  const [left, right] = [Math.min(x0, x1), Math.max(x0, x1)].map((x) => edge(camera.x, x));
  const [top, bottom] = [Math.min(y0, y1), Math.max(y0, y1)].map((y) => edge(camera.y, y));
  byId("region").ariaPressed = "false";
  amend({ at: at() });
  go(toView("selection", { region: [left, top, right - 1, bottom - 1].join() }));
}

/** @type {import("page/gestures.js").Moves} */
const moves = {
  pan: (x, y) => move(camera.x - x / camera.scale, camera.y - y / camera.scale, camera.scale),
  zoom(factor, x = 0, y = 0) {
    const scale = bounded(camera.scale * factor);
    const shift = 1 / camera.scale - 1 / scale;
    move(camera.x + x * shift, camera.y + y * shift, scale);
  },
  step(x, y) {
    if (get("mark")) amend({ mark: "" });
    move(camera.x + x * 2 ** level(), camera.y + y * 2 ** level(), camera.scale);
  },
  pick(x, y) {
    const { tile, away } = nearestTo(x, y);
    if (away < 0.75) open(tile);
  },
  pickMarked: () => open(markedTile() ?? nearestTo(0, 0).tile),
  reset: () => move(extent.x, extent.y, fitting(extent)),
  isSelecting: () => byId("region").ariaPressed === "true",
  outline(corners) {
    outline = corners;
    redraw();
  },
  select,
};
listen(canvas, moves);
byId("zoom-in").onclick = () => moves.zoom(2);
byId("zoom-out").onclick = () => moves.zoom(0.5);
byId("zoom-all").onclick = moves.reset;
byId("region").onclick = () => {
  byId("region").ariaPressed = `${!moves.isSelecting()}`;
};
byId("in-view").onclick = () => {
  const [x, y] = [canvas.clientWidth / 2, canvas.clientHeight / 2];
  select([-x, -y, x, y]);
};
byId("unblank").onclick = () => (tiles.pictures.length ? moves.reset() : go({ only: "", at: "" }));
canvas.onfocus = canvas.onblur = redraw;
new ResizeObserver(redraw).observe(canvas);
addEventListener("popstate", () => clearTimeout(timer));

function recolour() {
  const chosen = categories();
  showLegend(chosen);
  tiles = new Tiles(chosen.passing, pictureNamed(get("mark")));
  extent = tiles.extent();
  colours = new Map(
    [...chosen.members].flatMap(([name, some]) => some.map((n) => [n, chosen.hues.get(name)])),
  );
  redraw();
}

export function showMap() {
  live(canvas, () => byId("atlas").hidden || recolour());
  const [x, y, scale] = get("at").split(",").map(Number);
  if (Number.isFinite(x + y + scale)) look(x + 0.5, y + 0.5, bounded(scale));
  else look(extent.x, extent.y, fitting(extent));
}
