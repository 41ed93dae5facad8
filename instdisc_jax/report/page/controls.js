// Controls that record decisions. Every view uses the same ones.

import { data } from "page/data.js";
import { actionOf, choose, decide, givenLabel, knownLabels } from "page/decisions.js";
import { button, element, live } from "page/dom.js";

/**
 * Returns the label as it is already spelt, since a list may not hold both "Cat" and "cat".
 * @param {string} text
 */
function spelt(text) {
  /** @param {string} x */
  const folded = (x) => x.normalize("NFKC").toLowerCase();
  const [known, typed] = [knownLabels(), text.trim().normalize("NFC")];
  return known.includes(typed) ? typed : (known.find((x) => folded(x) === folded(typed)) ?? typed);
}

/**
 * @param {HTMLButtonElement} node
 * @param {() => boolean} isOn
 */
const pressedWhen = (node, isOn) =>
  live(node, () => {
    node.ariaPressed = `${isOn()}`;
  });

/**
 * Returns a field and a button that give these pictures a label.
 * @param {() => number[]} pictures
 * @param {string} subject
 */
export function labelForm(pictures, subject, placeholder = "Label") {
  const ariaLabel = `${placeholder} for ${subject}`;
  const field = element("input", { placeholder, ariaLabel, required: true, pattern: ".*\\S.*" });
  field.setAttribute("list", "labels");
  const submit = element("button", { ariaLabel: `Set label: ${subject}` }, "Set label");
  const form = element("form", {}, field, submit);
  form.onsubmit = (event) => {
    event.preventDefault();
    const label = spelt(field.value);
    decide(pictures().map((n) => [n, { label }]));
    form.reset();
  };
  return form;
}

/**
 * Returns a button that gives a picture this label, or withdraws it.
 * @param {string} text
 * @param {number} picture
 * @param {string} label
 */
export function labelButton(text, picture, label) {
  const isOn = () => givenLabel(picture) === label && actionOf(picture) !== "drop";
  function press() {
    const undropped = actionOf(picture) === "drop" ? { choice: undefined } : {};
    decide([[picture, { label: isOn() ? undefined : label, ...undropped }]]);
  }
  return pressedWhen(button(text, press, data.ids[picture]), isOn);
}

/**
 * Returns a button that drops these pictures, or withdraws that.
 * @param {() => number[]} pictures
 * @param {string} subject
 */
export function dropButton(pictures, subject, text = "Drop") {
  const isOn = () => pictures().length > 0 && pictures().every((n) => actionOf(n) === "drop");
  function press() {
    const withdraw = isOn();
    decide(pictures().map((n) => (withdraw ? [n, { choice: undefined }] : choose(n, "drop"))));
  }
  return pressedWhen(button(text, press, subject), isOn);
}

/**
 * @param {string} text
 * @param {number} picture
 * @param {() => boolean} isOn
 * @param {(on: boolean) => void} change
 */
export function checkbox(text, picture, isOn, change) {
  const box = element("input", { type: "checkbox", ariaLabel: `${text} ${data.ids[picture]}` });
  box.onchange = () => change(box.checked);
  live(box, () => {
    box.checked = isOn();
  });
  return element("label", {}, box, ` ${text}`);
}
