// The lists of outliers, doubtful labels and files that were left out.

import { dropButton, labelButton, labelForm } from "page/controls.js";
import { collectionOf, data, groupOf } from "page/data.js";
import { count, element, note, number, row, svg } from "page/dom.js";
import { figure } from "page/figures.js";
import { list } from "page/list.js";

/**
 * @param {number} picture
 * @param {number[]} nearest
 * @param {string} heat The picture under its heat map, if it has one.
 */
function beside(picture, nearest, heat = "") {
  const alt = `Heat map of ${data.ids[picture]}`;
  const heated = heat ? [element("img", { src: heat, alt, className: "heat" })] : [];
  return row([figure(picture), ...heated, ...nearest.slice(0, 5).map((n) => figure(n))], "beside");
}

/**
 * Returns a histogram of all scores, with a mark at this one.
 * @param {number} score
 */
function histogram(score) {
  const { low, high, counts } = data.scores;
  const [most, width] = [Math.max(...counts), 200 / counts.length];
  const bars = counts.map((n, place) => {
    const height = 30 * Math.sqrt(n / most); // The root keeps the few high scores visible.
    return svg("rect", { x: 2 + place * width, y: 32 - height, width, height, fill: "#8992a6" });
  });
  const x = 2 + (200 * (score - low)) / (high - low || 1);
  const label = `All scores run from ${low} to ${high}`;
  return svg(
    "svg",
    { viewBox: "0 0 204 46", class: "histogram", role: "img", "aria-label": label },
    ...bars,
    svg("path", { d: `M${x} 0V34`, stroke: "#b3261e", "stroke-width": 3 }),
    svg("text", { x: 0, y: 45 }, `${low}`),
    svg("text", { x: 204, y: 45, "text-anchor": "end" }, `${high}`),
  );
}

export function outliersView() {
  const { total, unusual, threshold } = data.scores;
  const outcome = threshold === null ? "score far above the rest" : "fail";
  const apart = unusual ? ` The first ${number(unusual)} ${outcome}.` : "";
  const meaning =
    threshold === null
      ? "A score is the distance to the nearest pictures, shown beside it."
      : `The run's inspector fails a score above ${threshold}. Its heat map shows where.`;
  const words = `${meaning} These are the highest of ${number(total)}, with copies counted once.${apart}`;
  return list({
    title: (listed) => `The ${count(listed, "most unusual picture")}`,
    intro: [note(words)],
    items: data.outliers,
    render({ picture, score, reason, heat, nearest }, rank) {
      const below = Math.floor((10000 * (total - rank - 1)) / total) / 100;
      const title = `${number(rank + 1)}. Score ${score}, above ${below}% of all`;
      const all = groupOf(picture).filter((n) => collectionOf(n) === collectionOf(picture));
      const drop =
        all.length > 1 ? `Drop, with ${count(all.length - 1, "copy", "copies")}` : "Drop";
      return [
        element("h3", {}, title),
        element("p", { className: "why" }, reason),
        beside(picture, nearest, heat),
        row([dropButton(() => all, data.ids[picture], drop), histogram(score)], "controls"),
      ];
    },
  });
}

export function doubtsView() {
  return list({
    title: (total) => count(total, "doubtful label"),
    intro: [note("Similar pictures point to another label. The most doubtful come first.")],
    items: data.doubts,
    render({ picture, suggested, confidence }) {
      const [id, label] = [data.ids[picture], data.labels[picture]];
      const controls = [
        labelButton(`Confirm ${label}`, picture, label),
        labelButton(`Change to ${suggested}`, picture, suggested),
        dropButton(() => [picture], id),
        labelForm(() => [picture], id, "Another label"),
      ];
      return [
        element(
          "h3",
          {},
          `Labelled ${label}, but looks like ${suggested} (confidence ${Math.round(100 * confidence)}%)`,
        ),
        beside(picture, data.neighbors[picture]),
        row(controls),
      ];
    },
  });
}

export function leftOutView() {
  return list({
    title: (total) => `${count(total, "file")} left out`,
    intro: [note("Hidden files, and those not named as pictures, are not listed.")],
    items: data.leftOut,
    render: ([name, reason]) => [element("strong", {}, name), `: ${reason}`],
    layout: "lines",
  });
}
