// A double click or tap counts as one, so that its second half never presses what the first one
// has put under the pointer. A control with `data-repeats`, such as Zoom, takes both.

const SOON = 500; // Milliseconds. Not every browser counts taps in `detail`.
const NEAR = { mouse: 6, other: 32 }; // Pixels.

/** @type {PointerEvent | undefined} */
let last;
let [isRepeated, isElsewhere] = [false, false];

/** @param {PointerEvent} event */
function notePress(event) {
  const { clientX: x = Infinity, clientY: y = 0, timeStamp = 0 } = last ?? {};
  const near = Math.hypot(event.clientX - x, event.clientY - y);
  const reach = event.pointerType === "mouse" ? NEAR.mouse : NEAR.other;
  isRepeated = near < reach && event.timeStamp - timeStamp < SOON;
  isElsewhere = event.target !== last?.target;
  last = event;
}

/** @param {MouseEvent} event */
function ignoreSecond(event) {
  const byPointer = event.detail > 0;
  if (!byPointer || !(isRepeated || event.detail > 1)) return;
  // A second press where the first one was still selects a word.
  const allowed =
    event.type === "mousedown" || /** @type {Element} */ (event.target).matches("[data-repeats]");
  if (allowed && !isElsewhere) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("pointerdown", notePress, { capture: true });
addEventListener("mousedown", ignoreSecond, { capture: true });
addEventListener("click", ignoreSecond, { capture: true });
