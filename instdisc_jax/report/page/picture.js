// One picture, enlarged, with its nearest.

import { go } from "page/address.js";
import { data, labelOf } from "page/data.js";
import { byId, element, heading, note, row } from "page/dom.js";
import { anchor, facts, figure, image } from "page/figures.js";

const dialog = /** @type {HTMLDialogElement} */ (byId("picture"));
const close = () => go({ picture: "" });
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  close();
});

/** @param {string} path */
function copyButton(path) {
  const button = element("button", { id: "copy" }, "Copy path");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(path);
      button.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(byId("path"));
      button.textContent = "Selected: now copy it";
    }
  };
  return button;
}

/** @param {number} picture */
function links(picture) {
  const [path, cell] = [data.paths[picture], data.cells[picture]];
  const href = `file://${path.toWellFormed().split("/").map(encodeURIComponent).join("/")}`;
  const place = { view: "", picture: "", only: "", at: `${cell},120` };
  return [
    ...(cell ? [anchor(place, "Show on the map")] : []),
    ...(path ? [element("a", { href, target: "_blank" }, "Open the original")] : []),
  ];
}

/** @param {number} picture Or -1 for none. */
export function showPicture(picture) {
  if (picture < 0) return dialog.close();
  const path = data.paths[picture] || data.ids[picture];
  const nearest = (data.neighbors[picture] ?? []).map((other, rank) =>
    figure(other, (data.similarities[picture][rank] / 1000).toFixed(3), labelOf(other)),
  );
  const closer = element("button", { id: "close", onclick: close }, "Close");
  dialog.replaceChildren(
    row([closer, copyButton(path), ...links(picture)], "controls"),
    Object.assign(image(picture), { id: "large" }),
    element("code", { id: "path" }, path),
    note([facts(picture), labelOf(picture)].filter(Boolean).join(" · ")),
    ...(nearest.length ? [heading("Nearest"), row(nearest, "nearest")] : []),
  );
  if (!dialog.open) dialog.showModal();
  closer.focus();
}
