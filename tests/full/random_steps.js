// Works the page's controls at random, and checks what must hold after each step.
// Its arguments are a seed, a number of steps, and what the tabs share: the files downloaded so far,
// and the pictures that the user has at some time asked to drop.

const [seed, steps, shared] = arguments;
const { data, gallery, groupOf } = await import("page/data.js");
const { go, toView } = await import("page/address.js");
const { toCsv } = await import("page/csv.js");
const { load } = await import("page/loading.js");

let state = seed;
function random(n) {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return Math.floor((state / 2 ** 32) * n);
}
const pick = (items) => items[random(items.length)];
const all = (selector) => [...document.querySelectorAll(selector)];
const download = () => toCsv(gallery).text();
const parse = (text) => text.trim().split("\r\n").map((line) => line.slice(1, -1).split('","'));
const groups = data.groups.map((group) => groupOf(group[0].picture));
const [LABEL, SPLIT, ACTION, ID, COPY_OF] = [1, 2, 3, 4, 5];
let dropping = []; // The pictures that this step asks to drop.

/** Returns what the promise does, after answering any question that the page asks. */
async function answering(promise) {
  const watcher = new MutationObserver(() => pick(all("#question[open] button"))?.click());
  watcher.observe(all("#question")[0], { attributes: true });
  const result = await promise();
  await new Promise((resolve) => queueMicrotask(() => queueMicrotask(resolve)));
  watcher.disconnect();
  return result;
}
const upload = (text) => answering(() => load(new File([text], "x.csv")));
const show = (view, picture = "") => go(toView(view, { picture }));

/** Presses one of these controls. Notes the pictures that a Drop is about. */
function press(selector, pictures) {
  const node = pick(all(selector));
  if (node?.textContent.startsWith("Drop")) dropping.push(...pictures(node));
  return answering(() => node?.click());
}

const MOVES = {
  card() {
    show(pick(["duplicates", "leaks"]));
    const names = (node) => [...node.closest("li").querySelectorAll(".name")];
    const pictures = (node) => names(node).map((x) => data.ids.indexOf(x.textContent));
    return press("#list :is(input[type=checkbox], button[type=button])", pictures);
  },
  drop() {
    const picture = pick(groups.flat());
    show("left-out", data.ids[picture]);
    return press("#content [aria-pressed]", () => [picture]);
  },
  label() {
    show("left-out", data.ids[pick(groups.flat())]);
    all("#content input")[0].value = pick(["red", "BLUE", "007", "7", "=x"]);
    return press("#content form button");
  },
  keep() {
    show("removals");
    return press("#list button");
  },
  undo() {
    dropping = shared.asked;
    return press("#actions [data-repeats]");
  },
  withdraw() {
    show("decisions");
    return random(3) ? undefined : press("#list button");
  },
  async save() {
    shared.files = [await download(), ...shared.files.slice(0, 2)];
  },
  async load() {
    const rows = parse(pick([await download(), ...shared.files]));
    dropping = groups.flat().filter((n) => rows[n + 1][ACTION] === "drop");
    for (let edits = random(4); edits; edits--) {
      const picture = pick(groups.flat());
      const [column, values] = pick([
        [ACTION, ["keep", "Remove", "remove", "drop", "review", ""]],
        [ACTION, ["remove"]],
        [LABEL, ["Red", "", "7"]],
        [SPLIT, ["train", "val"]],
      ]);
      const row = rows[picture + 1];
      row[column] = pick(values);
      // A row that is marked remove, and is a copy of nothing, is dropped.
      const isDrop = row[ACTION] === "drop" || (/remove/i.test(row[ACTION]) && !row[COPY_OF]);
      if (isDrop) dropping.push(picture);
    }
    await upload(rows.map((cells) => `"${cells.join('","')}"`).join("\r\n"));
  },
};
const WEIGHTED = [...Object.keys(MOVES), "card", "card", "card", "drop", "undo", "undo", "load"];

const done = [];
let rows = parse(await download()).slice(1);
const fail = (words) => {
  throw new Error(`${words}, after ${done} with the seed ${seed}`);
};
for (let step = 0; step < steps; step++) {
  done.push(pick(WEIGHTED));
  const before = rows;
  dropping = [];
  await MOVES[done.at(-1)]();
  shared.asked = [...new Set([...shared.asked, ...dropping])];
  const text = await download();
  rows = parse(text).slice(1);
  const kept = (n) => ["keep", "review"].includes(rows[n][ACTION]);
  for (const group of groups) {
    const isMeant = (n) => before[n][ACTION] === "drop" || dropping.includes(n);
    const dropped = (n) => rows[n][ACTION] === "drop" && isMeant(n);
    if (!group.some(kept) && !group.every(dropped)) fail(`Nothing is left of ${rows[group[0]][ID]}`);
    for (const n of group) {
      if (rows[n][ACTION] === "drop" && !dropped(n)) fail(`Nobody dropped ${rows[n][ID]}`);
      const twin = data.ids.indexOf(rows[n][COPY_OF]);
      if (rows[n][ACTION] === "remove" && !kept(twin)) fail(`${rows[n][ID]} has lost its twin`);
    }
  }
  const stored = JSON.stringify(localStorage);
  const said = await upload(text);
  const same = (await download()) === text && JSON.stringify(localStorage) === stored;
  if (!same || said !== "Loaded decisions on 0 pictures.") fail(`Download, Load: ${said}`);
  shared.seen = [...new Set([...shared.seen, groups.flat().map((n) => rows[n][ACTION]).join()])];
}
return shared;
