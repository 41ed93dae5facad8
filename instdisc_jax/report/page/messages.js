// Telling the user something, and asking before a step that would replace earlier decisions.

import { button, byId, live, setText } from "page/dom.js";

const dialog = /** @type {HTMLDialogElement} */ (byId("question"));

/**
 * Shows the text in the bar, until the decisions next change.
 * @param {string} text
 */
export const say = (text) => setText(byId("message"), text);
live(byId("message"), () => say(""));

/**
 * Returns the value of the answer that the user picks, or nothing for Cancel.
 * @template Value
 * @param {string} question
 * @param {Record<string, Value>} answers By their buttons' words.
 * @returns {Promise<Value | undefined>}
 */
export function ask(question, answers) {
  return new Promise((resolve) => {
    /** @type {[string, Value | undefined][]} The first has the focus, so Enter twice is harmless. */
    const options = [["Cancel", undefined], ...Object.entries(answers)];
    const buttons = options.map(([text, value]) =>
      button(text, () => {
        dialog.close();
        resolve(value);
      }),
    );
    setText(byId("asked"), question);
    byId("answers").replaceChildren(...buttons);
    dialog.oncancel = () => resolve(undefined);
    dialog.showModal();
  });
}
