// Which pictures the map shows. At level L a tile is 2^L squares wide, and shows one of its pictures.

import { data } from "page/data.js";

/** @typedef {{picture: number, x: number, y: number, side: number}} Tile In squares of the map. */

const ROW = 2 ** 16;

export class Tiles {
  /**
   * @param {number[]} pictures
   * @param {number} marked One that is shown at every level.
   */
  constructor(pictures, marked = -1) {
    // The same order at every level keeps a picture in view while others appear around it.
    /** @param {number} n */
    const rank = (n) => (n === marked ? 2 ** 32 : Math.imul(n + 1, 2654435761));
    this.pictures = pictures.filter((n) => data.cells[n]).sort((a, b) => rank(a) - rank(b));
    /** @type {Map<number, number>[]} */
    this.levels = [];
  }

  /** Returns the centre and size of the box around these pictures, in squares. */
  extent() {
    const [[x, width], [y, height]] = [0, 1].map((axis) => {
      const places = this.pictures.map((n) => data.cells[n]?.[axis] ?? 0).sort((a, b) => a - b);
      const [low, high] = [places[0] ?? 0, (places.at(-1) ?? 0) + 1];
      return [(low + high) / 2, high - low];
    });
    return { x, y, width, height };
  }

  /**
   * @param {number} level
   * @param {number[]} box Left, top, right and bottom.
   * @returns {Tile[]}
   */
  within(level, box) {
    this.levels[level] ??= new Map(
      this.pictures.map((n) => {
        const [x, y] = data.cells[n] ?? [0, 0];
        return [(y >> level) * ROW + (x >> level), n];
      }),
    );
    const side = 2 ** level;
    const [left, top, right, bottom] = box.map((edge) => Math.floor(edge / side));
    const found = [];
    for (let y = Math.max(top, 0); y <= bottom; y++) {
      for (let x = Math.max(left, 0); x <= right; x++) {
        const picture = this.levels[level].get(y * ROW + x);
        if (picture !== undefined) found.push({ picture, x: x * side, y: y * side, side });
      }
    }
    return found;
  }
}
