// Enlarges the same part of several pictures at once.

import { element, row } from "page/dom.js";

const MOST_ZOOM = 8;

/**
 * Returns a slider that enlarges what these panes hold. They scroll together.
 * @param {HTMLElement[]} panes
 */
export function zoomSlider(panes) {
  const slider = element("input", { id: "zoom", type: "range", min: "1", max: `${MOST_ZOOM}` });
  slider.value = "1";
  let centre = [0.5, 0.5];
  /** @type {Map<HTMLElement, string>} Where each was put, to tell that from the user's scrolling. */
  const placed = new Map();
  /** @param {HTMLElement} pane */
  const placeOf = (pane) => `${pane.scrollLeft},${pane.scrollTop}`;
  /** @param {HTMLElement} pane */
  function follow(pane) {
    pane.scrollLeft = centre[0] * pane.scrollWidth - pane.clientWidth / 2;
    pane.scrollTop = centre[1] * pane.scrollHeight - pane.clientHeight / 2;
    placed.set(pane, placeOf(pane));
  }
  for (const pane of panes) {
    pane.classList.add("pane");
    pane.onscroll = () => {
      if (placed.get(pane) === placeOf(pane)) return;
      placed.delete(pane);
      centre = [
        (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth,
        (pane.scrollTop + pane.clientHeight / 2) / pane.scrollHeight,
      ];
      panes.filter((other) => other !== pane).forEach(follow);
    };
  }
  slider.oninput = () => {
    for (const pane of panes) pane.style.setProperty("--zoom", slider.value);
    panes.forEach(follow);
  };
  return row([element("label", { htmlFor: "zoom" }, "Zoom"), slider], "controls");
}
