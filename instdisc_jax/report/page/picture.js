// One picture, enlarged, with its nearest.

import { toView } from "page/address.js";
import { outcomeLine } from "page/cards.js";
import { dropButton, labelForm } from "page/controls.js";
import { data, membership, pathOf } from "page/data.js";
import { button, byId, element, heading, note, row } from "page/dom.js";
import { anchor, facts, figure, image, nameOf, state } from "page/figures.js";

/** @param {string} path */
function copyButton(path) {
  const node = button("Copy path", async () => {
    try {
      await navigator.clipboard.writeText(path);
      node.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(byId("path"));
      node.textContent = "Selected: now copy it";
    }
  });
  return node;
}

/** @param {number} picture */
function links(picture) {
  const [path, cell] = [pathOf(picture), data.cells[picture]];
  const href = `file://${path.toWellFormed().split("/").map(encodeURIComponent).join("/")}`;
  const place = toView("", { only: "", at: `${cell},80`, mark: nameOf(picture) });
  return [
    ...(cell ? [anchor(place, "Show on the map")] : []),
    ...(path ? [element("a", { href, target: "_blank" }, "Open the original")] : []),
  ];
}

/** @param {number} picture */
export function pictureView(picture) {
  const [id, path] = [data.ids[picture], pathOf(picture) || data.ids[picture]];
  const nearest = (data.neighbors[picture] ?? []).map((other, rank) =>
    figure(other, (data.similarities[picture][rank] / 1000).toFixed(3)),
  );
  const group = membership.get(picture)?.group;
  const decisions = [labelForm(() => [picture], id), dropButton(() => [picture], id)];
  return [
    Object.assign(image(picture), { id: "large" }),
    element("code", { id: "path" }, path),
    note(`${facts(picture)}. `, state(picture)),
    row([...decisions, copyButton(path), ...links(picture)], "controls"),
    ...(group ? [outcomeLine(group)] : []),
    ...(nearest.length ? [heading("Nearest"), row(nearest, "nearest")] : []),
  ];
}
