"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (selector) => document.querySelector(selector);
const KINDS = {
  "download-and-execute": "Runs downloads", host: "Hosts", env: "Variables",
  write: "Writes", program: "Programs", import: "Imports",
};
const VERDICTS = ["admissible", "partial", "refused"];
const PAGE = 500;

// Strings only ever enter the page through append, which makes them text nodes.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function table(rows) {
  const node = element("table", "");
  for (const row of rows) node.append(element("tr", "", ...row.map((cell) => element("td", "", cell))));
  return node;
}

const marked = (word) => element("span", word, word);
const place = (item) => [item.file, item.line].filter(Boolean).join(":");
const unaccepted = (each, severity) => each.findings.filter((f) => f.severity === severity && !f.accepted).length;
const distinct = (each, kind) => new Set(each.capabilities.filter((c) => c.kind === kind).map((c) => c.value)).size;
const counted = (title, key, className = "") => ({
  title, key, cell: (each) => element("span", className, String(key(each) || "")),
});

const columns = [
  {
    title: "Package", key: (each) => each.name, ascending: true,
    cell: (each) => element("div", "",
      element("button", "", each.name.replace(/^untrusted__/, "") || "(no name)"),
      element("div", "faint", each.source)),
  },
  { title: "Format", key: (each) => each.format, ascending: true, cell: (each) => each.format },
  { title: "Verdict", key: (each) => VERDICTS.indexOf(each.verdict), cell: (each) => marked(each.verdict) },
  counted("Errors", (each) => unaccepted(each, "error"), "error"),
  counted("Warnings", (each) => unaccepted(each, "warning"), "warning"),
  counted("Tools", (each) => each.tools.length),
  ...Object.entries(KINDS).map(([kind, title]) => counted(title, (each) => distinct(each, kind), kind)),
];
let sorted = columns[2];
let ascending = false;
let limit = PAGE;

function detail(each) {
  const sections = {
    Findings: each.findings.map((f) => [
      f.accepted ? "accepted" : marked(f.severity), f.rule, place(f), f.tool ?? "", f.message,
    ]),
    Package: [
      ["Digest", each.digest],
      ["Declared tools", each.requires.join(", ")],
      ["Own tools", each.tools.join(", ")],
      ["Suggested grants", each.suggested_flags.join(" ")],
      ["Admitted by", each.command],
    ].filter((row) => row[1]),
    "Capabilities (incomplete)": each.capabilities.map((c) => [marked(c.kind), c.value, place(c)]),
  };
  const cell = element("td", "");
  cell.colSpan = columns.length;
  for (const [title, rows] of Object.entries(sections)) {
    if (rows.length) cell.append(element("h2", "", title), table(rows));
  }
  return element("tr", "detail", cell);
}

function row(each) {
  const node = element("tr", "package", ...columns.map((column) => element("td", "", column.cell(each))));
  const button = node.querySelector("button");
  button.ariaExpanded = "false";
  node.onclick = () => {
    const open = button.ariaExpanded === "true";
    if (open) node.nextSibling.remove();
    else node.after(detail(each));
    button.ariaExpanded = String(!open);
  };
  return node;
}

function render() {
  const words = $("#search").value.toLowerCase().split(/\s+/);
  const verdict = $("#verdict").value;
  const kind = $("#kind").value;
  const shown = data.packages.filter((each) => (!verdict || each.verdict === verdict)
    && (!kind || distinct(each, kind)) && words.every((word) => each.words.includes(word)));
  const keys = new Map(shown.map((each) => [each, sorted.key(each)]));
  shown.sort((a, b) => ((keys.get(a) > keys.get(b)) - (keys.get(a) < keys.get(b))) * (ascending ? 1 : -1));
  $("#packages tbody").replaceChildren(...shown.slice(0, limit).map(row));
  $("#shown").textContent = `${shown.length} of ${data.packages.length}`;
  $("#more").hidden = shown.length <= limit;
  for (const column of columns) {
    column.heading.ariaSort = column !== sorted ? "none" : ascending ? "ascending" : "descending";
  }
}

for (const each of data.packages) {
  each.capabilities ??= [];
  each.words = [
    each.name, each.source, each.format, ...each.tools, ...each.requires,
    ...each.capabilities.map((c) => c.value), ...each.findings.map((f) => `${f.rule} ${f.message}`),
  ].join(" ").toLowerCase();
}
for (const column of columns) {
  column.heading = element("th", "", element("button", "", column.title));
  column.heading.onclick = () => {
    ascending = column === sorted ? !ascending : Boolean(column.ascending);
    sorted = column;
    render();
  };
  $("#packages thead tr").append(column.heading);
}
for (const [kind, title] of Object.entries(KINDS)) $("#kind").append(new Option(title, kind));
for (const [id, title] of [["collisions", "Names that collide"], ["skipped", "Skipped"]]) {
  $(`#${id} summary`).textContent = `${title} (${data[id].length})`;
  $(`#${id}`).append(table(data[id]));
}
$("#summary").textContent = data.summary;
$("#search").oninput = $("#verdict").onchange = $("#kind").onchange = render;
$("#more").onclick = () => { limit += PAGE; render(); };
render();
