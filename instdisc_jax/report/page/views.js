// The lists of outliers, doubtful labels, decisions and files that were left out.

import { dropButton, labelButton, labelForm } from "page/controls.js";
import { data, gallery, membership } from "page/data.js";
import { decide, decided, isKept } from "page/decisions.js";
import { button, code, count, element, note, number, row, svg } from "page/dom.js";
import { figure } from "page/figures.js";
import { list } from "page/list.js";

/**
 * @param {number} picture
 * @param {number[]} nearest
 */
const beside = (picture, nearest) =>
  row([figure(picture), ...nearest.slice(0, 5).map((n) => figure(n))], "beside");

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
  const { total, unusual } = data.scores;
  const words = `A score is the distance to the nearest pictures, shown beside it. These are the ${number(data.outliers.length)} highest of ${number(total)}. Copies count once.`;
  return list({
    title: count(unusual, "picture stands out", "pictures stand out"),
    intro: [note(words)],
    items: data.outliers,
    render({ picture, score, reason, nearest }, rank) {
      const below = Math.floor((10000 * (total - rank - 1)) / total) / 100;
      const title = `${number(rank + 1)}. Score ${score}, above ${below}% of all`;
      const all = membership.get(picture)?.group.map((member) => member.picture) ?? [picture];
      const drop =
        all.length > 1 ? `Drop, with ${count(all.length - 1, "copy", "copies")}` : "Drop";
      return [
        element("h3", {}, title),
        element("p", { className: "why" }, reason),
        beside(picture, nearest),
        row([dropButton(() => all, data.ids[picture], drop), histogram(score)], "controls"),
      ];
    },
  });
}

export function doubtsView() {
  return list({
    title: count(data.doubts.length, "doubtful label"),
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

export function decisionsView() {
  const removed = [...membership.keys()].filter((n) => !isKept(n));
  const items = [...new Set([...decided(), ...removed])];
  const withdraw = () => decide(decided().map((n) => [n, { label: undefined, choice: undefined }]));
  return list({
    title: `Decisions on ${count(items.length, "picture")}`,
    intro: [
      note(
        `They stay in this browser. The CSV lists all ${number(gallery.end)} pictures with their labels, splits and actions, and commands leave out those to remove or drop:`,
      ),
      code(data.commands.eval),
      code(data.commands.train),
      row([button("Withdraw all my decisions", withdraw)]),
    ],
    items,
    render: (n) => [figure(n)],
    layout: "grid",
  });
}

export function leftOutView() {
  return list({
    title: `${count(data.leftOut.length, "file")} left out`,
    intro: [note("Hidden files, and those not named as pictures, are not listed.")],
    items: data.leftOut,
    render: ([name, reason]) => [element("strong", {}, name), `: ${reason}`],
    layout: "lines",
  });
}
