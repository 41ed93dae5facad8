// The dialog, which shows a picture or a comparison above the current view.

import { closeDialog, get, underlayDialog } from "page/address.js";
import { comparison } from "page/compare.js";
import { byId } from "page/dom.js";
import { pictureNamed } from "page/figures.js";
import { pictureView } from "page/picture.js";

const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
let pressedOutside = false;

/** Going back takes a moment, in which a second click must not go back again. */
function close() {
  if (!dialog.open) return;
  dialog.close();
  closeDialog();
}

byId("close").onclick = close;
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  close();
});
// The content fills the dialog, so only events on the backdrop have the dialog as their target.
dialog.addEventListener("pointerdown", (event) => {
  pressedOutside = event.target === dialog;
});
dialog.addEventListener("click", (event) => {
  if (pressedOutside && event.target === dialog) close();
});

export function showDialog() {
  const picture = pictureNamed(get("picture"));
  const content = picture < 0 ? comparison(pictureNamed(get("compare"))) : pictureView(picture);
  byId("content").replaceChildren(...content);
  if (!content.length) return dialog.close();
  underlayDialog();
  if (!dialog.open) dialog.showModal();
  byId("close").focus();
}
