// Turns the mouse, fingers and keys into moves of a map. Places are pixels from its centre.

/**
 * @typedef {object} Moves
 * @property {(x: number, y: number) => void} pan
 * @property {(factor: number, x?: number, y?: number) => void} zoom
 * @property {(x: number, y: number) => void} step One tile in that direction.
 * @property {(x: number, y: number) => void} pick
 * @property {() => void} pickMarked
 * @property {() => void} reset
 * @property {() => boolean} isSelecting Whether a drag draws a box, rather than pans.
 * @property {(corners: number[] | undefined) => void} outline Shows the box being drawn.
 * @property {(corners: number[]) => void} select
 */

const TAP = 6; // Pixels that a tap may slip.

/**
 * @param {HTMLElement} node
 * @param {Moves} moves
 */
export function listen(node, moves) {
  /** @type {Map<number, [number, number]>} */
  const pointers = new Map();
  let travelled = 0;
  /** @type {[number, number] | undefined} Where the box being drawn began. */
  let corner;

  /** @type {(event: MouseEvent) => [number, number]} */
  const place = (event) => [
    event.offsetX - node.clientWidth / 2,
    event.offsetY - node.clientHeight / 2,
  ];

  /** The middle of the pointers, and how far apart they are. */
  function grip() {
    const [a, b = a] = pointers.values();
    return {
      x: (a[0] + b[0]) / 2,
      y: (a[1] + b[1]) / 2,
      span: Math.hypot(a[0] - b[0], a[1] - b[1]),
    };
  }

  node.onpointerdown = (event) => {
    if (event.button) return;
    node.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, place(event));
    travelled = pointers.size > 1 ? TAP : 0;
    const selecting = pointers.size === 1 && (event.shiftKey || moves.isSelecting());
    corner = selecting ? place(event) : undefined;
  };
  node.onpointermove = (event) => {
    if (!pointers.has(event.pointerId)) return;
    const before = grip();
    pointers.set(event.pointerId, place(event));
    const after = grip();
    travelled += Math.hypot(after.x - before.x, after.y - before.y);
    if (corner) return moves.outline([...corner, after.x, after.y]);
    moves.pan(after.x - before.x, after.y - before.y);
    if (before.span && after.span) moves.zoom(after.span / before.span, after.x, after.y);
  };
  node.onpointerup = node.onpointercancel = (event) => {
    if (!pointers.delete(event.pointerId)) return;
    moves.outline(undefined);
    const dragged = event.type === "pointerup" && travelled >= TAP;
    if (corner && dragged) moves.select([...corner, ...place(event)]);
  };
  node.onclick = (event) => travelled < TAP && moves.pick(...place(event));
  node.onwheel = (event) => {
    event.preventDefault();
    moves.zoom(2 ** (-event.deltaY / (event.ctrlKey ? 60 : 300)), ...place(event));
  };

  /** @type {Record<string, () => void>} */
  const keys = {
    ArrowLeft: () => moves.step(-1, 0),
    ArrowRight: () => moves.step(1, 0),
    ArrowUp: () => moves.step(0, -1),
    ArrowDown: () => moves.step(0, 1),
    "+": () => moves.zoom(2),
    "=": () => moves.zoom(2),
    "-": () => moves.zoom(0.5),
    0: moves.reset,
    Enter: moves.pickMarked,
  };
  node.onkeydown = (event) => {
    if (!Object.hasOwn(keys, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    keys[event.key]();
  };
}
