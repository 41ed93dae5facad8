// Which pictures the map shows. At level L a tile is 2^L squares wide, and shows one of its pictures.

import { data } from "page/data.js";

/** @typedef {{picture: number, x: number, y: number, side: number}} Tile In squares of the map. */

const ROW = 2 ** 16;

export class Tiles {
  /** @param {number[]} pictures */
  constructor(pictures) {
    // The same order at every level keeps a picture in view while others appear around it.
    /** @param {number} n */
    const rank = (n) => Math.imul(n + 1, 2654435761);
    this.pictures = pictures.toSorted((a, b) => rank(a) - rank(b));
    /** @type {Map<number, number>[]} */
    this.levels = [];
  }

  /**
   * @param {number} level
   * @param {number[]} box Left, top, right and bottom.
   * @returns {Tile[]}
   */
  within(level, box) {
    this.levels[level] ??= new Map(
      this.pictures.map((n) => [
        (data.cells[n][1] >> level) * ROW + (data.cells[n][0] >> level),
        n,
      ]),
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
