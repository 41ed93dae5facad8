// One spelling for each label, since a list may not hold both "Cat" and "cat". As in data/labels.py.

export const WHOLE_NUMBER = /^-?[0-9]{1,100}(\.0)?$/;

/** @param {string} text */
export const tidy = (text) => text.normalize("NFC").trim();

/**
 * Returns what the label has in common with the forms that a typist or spreadsheet gives it.
 * @param {string} label
 */
export function spellingKey(label) {
  if (WHOLE_NUMBER.test(label)) return `${BigInt(label.replace(".0", ""))}`;
  const folded = label.toWellFormed().normalize("NFKC").toUpperCase().toLowerCase();
  return folded.replace(/\.+$/, "");
}

/**
 * Returns a function that spells a label as it is known, or else as it was first given.
 * @param {string[]} known
 */
export function speller(known) {
  const spellings = new Map(known.map((label) => [label, label]));
  const byKey = new Map(known.toReversed().map((label) => [spellingKey(label), label]));
  /** @param {string} label */
  return (label) => {
    if (!spellings.has(label)) {
      const key = spellingKey(label);
      if (!byKey.has(key)) byKey.set(key, label);
      spellings.set(label, byKey.get(key) ?? label);
    }
    return spellings.get(label) ?? label;
  };
}
