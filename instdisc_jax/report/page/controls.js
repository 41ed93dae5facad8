// Controls that record decisions. Every view uses the same ones.

import { data } from "page/data.js";
import { actionOf, givenLabel, knownLabels } from "page/decisions.js";
import { button, count, element, live } from "page/dom.js";
import { ask } from "page/messages.js";
import { speller, tidy } from "page/spelling.js";
import { decide, drop, undrop } from "page/steps.js";

/**
 * Labels the pictures. Of several, those that the user has labelled otherwise need a yes.
 * @param {number[]} pictures
 * @param {string} label
 */
async function giveLabel(pictures, label) {
  const free = pictures.filter((n) => (givenLabel(n) ?? label) === label);
  const taken = pictures.length - free.length;
  const question = `You have given another label to ${count(taken, "picture")} of these.`;
  const answers = { "Label only the rest": free, "Replace mine": pictures };
  const chosen = taken && pictures.length > 1 ? await ask(question, answers) : pictures;
  const singleLabel = pictures.length === 1 ? label : undefined;
  if (chosen) decide(chosen.map((n) => [n, { label, singleLabel }]));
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
    giveLabel(pictures(), speller(knownLabels())(tidy(field.value)));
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
  const press = () =>
    decide([
      ...undrop([picture]),
      [picture, { label: isOn() ? undefined : label, singleLabel: label }],
    ]);
  return pressedWhen(button(text, press, data.ids[picture]), isOn);
}

/**
 * Returns a button that drops these pictures, or takes that back.
 * @param {() => number[]} pictures
 * @param {string} subject
 */
export function dropButton(pictures, subject, text = "Drop") {
  const isOn = () => pictures().length > 0 && pictures().every((n) => actionOf(n) === "drop");
  const press = () => decide(isOn() ? undrop(pictures()) : drop(pictures()));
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
