"use strict";
// Names come from users' files, so they only ever become text nodes and properties, never markup.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const number = (n) => n.toLocaleString("en");

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function button(n) {
  const { id, url } = data.pictures[n];
  const image = element("img", { src: url, alt: id });
  return element("button", { title: id, onclick: () => showNeighbors(n) }, image);
}

function figure(n, heading = "") {
  const caption = element("figcaption", {}, element("b", {}, heading), data.pictures[n].id);
  return element("figure", {}, button(n), caption);
}

const row = (children) => element("div", { className: "row" }, ...children);
const onMap = new Map();

function showNeighbors(n) {
  const neighbors = data.pictures[n].neighbors;
  const figures = neighbors.map(([other, similarity]) => figure(other, similarity.toFixed(3)));
  byId("neighbors").replaceChildren(figure(n, "Neighbours of"), ...figures);
  const chosen = new Set([n, ...neighbors.map(([other]) => other)]);
  onMap.forEach((node, other) => node.classList.toggle("chosen", chosen.has(other)));
}

function fillTable(id, headings, rows) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  if (rows.length) byId(id).append(line("th", headings));
  rows.forEach((cells) => byId(id).append(line("td", cells)));
}

function drawMap() {
  const columns = 1 + Math.max(...data.map.map(([, x]) => x));
  byId("map").style.gridTemplateColumns = `repeat(${columns}, minmax(0, 100px))`;
  for (const [n, x, y] of data.map) {
    onMap.set(n, button(n));
    onMap.get(n).style.gridArea = `${y + 1} / ${x + 1}`;
    byId("map").append(onMap.get(n));
  }
  byId("map-note").textContent = "Similar pictures lie near each other." + (
    data.map.length < data.counts.searched
      ? ` The map shows a random sample of ${number(data.map.length)}, and neighbours are the` +
        " nearest among the pictures on this page."
      : "");
}

function drawGroups() {
  const { groups } = data.counts;
  byId("groups-note").textContent = `Groups of near-copies: ${number(groups)}.` + (
    groups > data.groups.length
      ? ` The ${data.groups.length} largest are shown; instdisc duplicates lists them all.`
      : "") + ` ${data.caution}`;
  for (const { size, members } of data.groups) {
    const more = size > members.length ? [`and ${number(size - members.length)} more`] : [];
    byId("groups").append(row([...members.map((n) => figure(n)), ...more]));
  }
}

function drawCurves() {
  const nodes = data.curves.map(() => byId("curves").appendChild(element("div", {})));
  data.curves.forEach(({ title, x, y }, n) => Plotly.newPlot(
    nodes[n],
    [{ x, y, mode: x.length < 30 ? "lines+markers" : "lines" }],
    {
      title: { text: title, font: { size: 13 } },
      xaxis: { title: { text: "Epoch" } },
      height: 240,
      margin: { l: 50, r: 16, t: 36, b: 44 },
    },
    { displayModeBar: false, responsive: true },
  ));
}

function drawEvaluations() {
  const percent = (x) => `${x.toFixed(1)}%`;
  const rows = data.evaluations.map((r) => [
    r.method + (r.scratch ? ` (from scratch: ${percent(r.scratch.top1)})` : ""),
    r.data, r.layer, r.step, percent(r.top1), r.top1_interval.map(percent).join(" to "),
    percent(r.top5), number(r.count),
  ]);
  const headings = ["Protocol", "Data", "Layer", "Step", "Top-1", "95% interval", "Top-5", "Images"];
  fillTable("evaluations", headings, rows);
  if (!rows.length) {
    byId("evaluations-note").textContent = "None yet. With labelled pictures, run instdisc eval.";
  }
}

const { total, searched } = data.counts;
document.title = byId("title").textContent = data.title;
byId("summary").textContent = `${number(total)} pictures of ${data.source}, at step ${data.step}.` +
  (searched < total
    ? ` Duplicates and outliers come from a random sample of ${number(searched)}.` : "") +
  (data.gone ? " The folder is gone, so stored grey sketches stand in for the pictures." : "");
drawMap();
drawGroups();
byId("outliers").append(...data.outliers.map((n) => figure(n)));
byId("views").append(...data.views.map(([n, urls]) => row([
  figure(n), ...urls.map((src) => element("figure", {}, element("img", { src, alt: "A view" }))),
])));
drawCurves();
drawEvaluations();
fillTable("unreadable", ["File", "Reason"], data.unreadable);
fillTable("config", ["Key", "Value"], data.config);
for (const id of ["outliers", "views", "curves", "unreadable"]) {
  byId(id).parentElement.hidden = !byId(id).children.length;
}
