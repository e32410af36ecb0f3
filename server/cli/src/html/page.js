"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const ROW_HEIGHT = 24;
const MIN_BOX_SHARE = 0.002;
const MAX_TABLE_ROWS = 30;

const byId = (id) => document.getElementById(id);
const figure = (cost) => `${cost.time} (${cost.percent})`;

/** Strings among `children` become text nodes, so no text is ever read as markup. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function linkToLine(text, { file, line }) {
  const onclick = (event) => {
    event.preventDefault();
    const row = document.querySelector(`.line[data-place="${file}:${line}"]`);
    document.querySelector(".line.marked")?.classList.remove("marked");
    row?.classList.add("marked");
    row?.scrollIntoView({ block: "center" });
  };
  return element("a", { href: "#", onclick }, text);
}

/** What stands between backticks becomes code. */
function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

function drawOpening() {
  byId("headline").append(report.headline);
  for (const { key, name, time, percent, share } of report.account) {
    const segment = element("div", { title: `${name}: ${time}` });
    const swatch = element("span", { className: "swatch" });
    segment.dataset.part = swatch.dataset.part = key;
    segment.style.width = `${share * 100}%`;
    byId("account-bar").append(segment);
    byId("account").append(element("tr", {}, element("td", {}, time), element("td", {}, percent), element("td", {}, swatch, name)));
  }
  byId("phases").append(...report.phases.map((sentence) => element("p", {}, ...prose(sentence))));
  for (const { problem, remedy, place } of report.first) {
    const link = place ? [" ", linkToLine(`${report.files[place.file].path}:${place.line}`, place)] : [];
    const lines = [element("p", {}, ...prose(`${problem}.`)), element("p", { className: "quiet" }, ...prose(remedy), ...link)];
    byId("first").append(element("li", {}, ...lines));
  }
  if (report.first.length === 0) byId("first").replaceWith(element("p", {}, report.nothingToDo));
}

/** Draws the last node of `path` at full width, under its ancestors. */
function drawFlame(path) {
  const zoomed = path.at(-1);
  const boxes = [];
  let nRows = 0;
  const addBox = (trail, left, width) => {
    const node = trail.at(-1);
    const label = node.caller?.callee ? `${node.name} (${node.caller.callee})` : node.name;
    const box = element("button", { className: node.kind, title: `${label}: ${figure(node.cost)}` }, `${label} ${node.cost.percent}`);
    box.classList.toggle("above", trail.length < path.length);
    Object.assign(box.style, { left: `${left * 100}%`, width: `${width * 100}%`, top: `${(trail.length - 1) * ROW_HEIGHT}px` });
    box.onclick = () => {
      drawFlame(trail);
      byId("flame").children[trail.length - 1].focus();
    };
    boxes.push(box);
    nRows = Math.max(nRows, trail.length);
  };
  const addChildren = (trail, start) => {
    let left = start;
    for (const child of trail.at(-1).children) {
      const width = child.cost.share / zoomed.cost.share;
      if (width >= MIN_BOX_SHARE) {
        addBox([...trail, child], left, width);
        addChildren([...trail, child], left);
      }
      left += width;
    }
  };
  path.forEach((_, depth) => addBox(path.slice(0, depth + 1), 0, 1));
  addChildren(path, 0);
  byId("flame").replaceChildren(...boxes);
  byId("flame").style.height = `${nRows * ROW_HEIGHT}px`;

  const { caller } = zoomed;
  const origin = caller ? [", called at ", linkToLine(`${report.files[caller.file].path}:${caller.line}`, caller)] : [];
  byId("zoomed").replaceChildren(`${zoomed.name}: ${figure(zoomed.cost)} ${report.period}`, ...origin);
}

function showDetail(place) {
  const parts = [element("pre", {}, place.code.replaceAll(/\n\s+/g, "\n  ")), element("p", {}, `${figure(place.inclusive)} ${report.period}`)];
  if (place.precision !== "expression") {
    parts.push(element("p", { className: "quiet" }, `This cost could be narrowed only to the ${place.precision}.`));
  }
  for (const site of place.sites) {
    parts.push(element("h4", {}, `${site.name}: ${figure(site.cost)}`));
    parts.push(...site.details.map((detail) => element("p", { className: "quiet" }, detail)));
  }
  if (place.layers.length > 0) {
    parts.push(element("h4", {}, "Layers inside it"));
    parts.push(...place.layers.map((layer) => element("p", {}, `${layer.name} ${figure(layer.cost)}`)));
  }
  if (place.callees.length > 0) {
    parts.push(element("h4", {}, "Beneath it"));
    parts.push(...place.callees.map((callee) => element("p", {}, linkToLine(callee.name, callee), ` ${figure(callee.cost)}`)));
  }
  byId("detail").replaceChildren(...parts);
}

function drawPiece(file, [text, placeIndex], hottest) {
  const place = file.places[placeIndex];
  if (!place) return text;
  const span = element("span", { className: "place", tabIndex: 0 }, text);
  span.classList.toggle("calls", place.callees.length > 0);
  // The root keeps the middle of the range visible beside the hottest expression.
  span.style.setProperty("--heat", Math.sqrt(place.own.share / hottest));
  (place.spans ??= []).push(span);
  span.onfocus = () => {
    document.querySelectorAll(".chosen").forEach((other) => other.classList.remove("chosen"));
    place.spans.forEach((own) => own.classList.add("chosen"));
    showDetail(place);
  };
  return span;
}

function drawLine(fileIndex, line, hottest) {
  const isOwn = line.own.share >= line.inclusive.share;
  const cost = line.inclusive.share > 0 ? `${isOwn ? "" : "Σ "}${line.inclusive.time} ${line.inclusive.percent.padStart(5)}` : "";
  const row = element(
    "div",
    { className: "line" },
    element("span", { className: isOwn ? "figure" : "figure quiet" }, cost),
    element("span", { className: "number" }, String(line.number)),
    element("span", {}, ...line.pieces.map((piece) => drawPiece(report.files[fileIndex], piece, hottest))),
  );
  row.dataset.place = `${fileIndex}:${line.number}`;
  return [row, ...line.findings.map((finding) => element("div", { className: "finding" }, finding))];
}

function drawSource() {
  const places = report.files.flatMap((file) => file.places).sort((a, b) => b.own.share - a.own.share);
  byId("source-section").hidden = places.length === 0;
  if (places.length === 0) return;
  const hottest = places[0].own.share || 1;
  const functions = report.files.flatMap((file, fileIndex) => file.functions.map((ran) => ({ ...ran, fileIndex })));
  for (const ran of functions.sort((a, b) => b.own.share - a.own.share)) {
    const facts = [report.files[ran.fileIndex].path, `self ${figure(ran.own)}`, `inclusive ${figure(ran.inclusive)}`];
    if (ran.isStale) facts.push("stale: the code has changed since the recording");
    const heading = element("h3", {}, ran.name, element("span", { className: "quiet" }, facts.join(" · ")));
    const lines = element("div", { className: "lines" }, ...ran.lines.flatMap((line) => drawLine(ran.fileIndex, line, hottest)));
    byId("source").append(element("div", { className: "listing" }, heading, lines));
  }
  showDetail(places[0]);
}

function drawTable(id, entries) {
  const row = ({ name, cost }) => element("tr", {}, ...[cost.time, cost.percent, name].map((cell) => element("td", {}, cell)));
  const dearest = entries.toSorted((a, b) => b.cost.share - a.cost.share).slice(0, MAX_TABLE_ROWS);
  byId(id).hidden = entries.length === 0;
  byId(id).append(element("table", {}, ...dearest.map(row)));
}

document.title = `hotfuse: ${report.title}`;
byId("title").append(report.title);
byId("description").append(report.description);
byId("overview").append(...report.overview.map((line) => element("li", {}, line)));
drawOpening();
drawFlame([report.flame]);
drawSource();
drawTable("unplaced", report.unplaced);
drawTable("libraries", report.libraries);
