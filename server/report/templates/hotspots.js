"use strict";

const report = JSON.parse(document.currentScript.dataset.report);
const ROW_HEIGHT = 24;
const MIN_BOX_SHARE = 0.002;

const byId = (id) => document.getElementById(id);
const figure = (cost) => `${cost.time} (${cost.percent})`;

/** How the source weighs a cost, and writes it beside a line and in a heading. */
const GAUGES = {
  time: { weight: (cost) => cost.weight, amount: (cost) => cost.share, margin: (cost) => `${cost.time} ${cost.percent.padStart(5)}`, figure },
  memory: { weight: (cost) => cost.bytes, amount: (cost) => cost.bytes, margin: (cost) => cost.size, figure: (cost) => cost.size },
};
let gauge;

/** Strings among `children` become text nodes, so no text is ever read as markup. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function linkToLine(text, { file, line }) {
  return element("a", { href: `#line-${file}-${line}` }, text);
}

/** The file's name, with the cell if it is a notebook, and the line as people count it there. */
function shownPlace({ file, line }) {
  const { path, cells } = report.files[file];
  const [marker, cell] = cells.findLast(([start]) => start <= line) ?? [0];
  return { name: cell ? `${path}:cell ${cell}` : path, line: line - marker };
}

/** Marks the line that a link leads to, and scrolls that line to the middle of the window. */
function followLink(event) {
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  const row = byId(link.hash.slice(1));
  document.querySelector(".line.marked")?.classList.remove("marked");
  row?.classList.add("marked");
  row?.scrollIntoView({ block: "center" });
}

/** Draws the last node of `path` at full width, under its ancestors. */
function drawFlame(path) {
  const zoomed = path.at(-1);
  const boxes = [];
  let nRows = 0;
  const addBox = (trail, left, width) => {
    const node = trail.at(-1);
    const label = node.callee ? `${node.name} (${node.callee})` : node.name;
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
  const shown = caller && shownPlace(caller);
  const origin = shown ? [", called at ", linkToLine(`${shown.name}:${shown.line}`, caller)] : [];
  byId("zoomed").replaceChildren(`${zoomed.name}: ${figure(zoomed.cost)} ${report.period}`, ...origin);
}

function showDetail(place) {
  const parts = [element("pre", {}, place.code.replaceAll(/\n\s+/g, "\n  ")), element("p", {}, `${figure(place.inclusive)} ${report.period}`)];
  if (place.memory) parts.push(element("p", {}, `Memory: ${place.memory}`));
  if (place.precision !== "expression") {
    parts.push(element("p", { className: "quiet" }, `This cost could be narrowed only to the ${place.precision}.`));
  }
  for (const site of place.sites) {
    parts.push(element("h4", {}, `${site.name}: ${figure(site.cost)}`));
    parts.push(...site.details.map((detail) => element("p", { className: "quiet" }, detail)));
  }
  if (place.shared.length > 0) {
    parts.push(element("h4", {}, "Kernels that it shares"));
    parts.push(...place.shared.map((kernel) => element("p", { className: "quiet" }, kernel)));
  }
  if (place.layers.length > 0) {
    parts.push(element("h4", {}, "Layers inside it"));
    parts.push(...place.layers.map((layer) => element("p", {}, `${layer.name} ${figure(layer.cost)}`)));
  }
  if (place.callees.length > 0) {
    parts.push(element("h4", {}, "Beneath it"));
    parts.push(...place.callees.map((callee) => element("p", {}, linkToLine(callee.name, callee.definition), ` ${figure(callee.cost)}`)));
  }
  byId("detail").replaceChildren(...parts);
}

function drawPiece(file, [text, placeIndex], hottest) {
  const place = file.places[placeIndex];
  if (!place) return text;
  const span = element("span", { className: "place", tabIndex: 0 }, text);
  span.classList.toggle("calls", place.callees.length > 0);
  // The square root keeps moderate costs visible beside the hottest expression.
  span.style.setProperty("--heat", Math.sqrt(gauge.weight(place.own) / hottest));
  (place.spans ??= []).push(span);
  span.onfocus = () => {
    document.querySelectorAll(".chosen").forEach((other) => other.classList.remove("chosen"));
    place.spans.forEach((own) => own.classList.add("chosen"));
    showDetail(place);
  };
  return span;
}

function drawLine(fileIndex, line, hottest) {
  const isOwn = gauge.amount(line.own) >= gauge.amount(line.inclusive);
  const cost = gauge.amount(line.inclusive) > 0 ? `${isOwn ? "" : "Σ "}${gauge.margin(line.inclusive)}` : "";
  const row = element(
    "div",
    { className: "line" },
    element("span", { className: isOwn ? "figure" : "figure quiet" }, cost),
    element("span", { className: "number" }, String(shownPlace({ file: fileIndex, line: line.number }).line || "")),
    element("span", {}, ...line.pieces.map((piece) => drawPiece(report.files[fileIndex], piece, hottest))),
  );
  // A lambda's line is listed twice, and links lead to the first listing.
  const id = `line-${fileIndex}-${line.number}`;
  if (!byId(id)) row.id = id;
  return [row, ...line.findings.map((finding) => element("div", { className: "finding" }, finding))];
}

function drawListing(listing, hottest) {
  const { name } = shownPlace({ file: listing.file, line: listing.lines[0].number });
  const facts = [name, `self ${gauge.figure(listing.own)}`, `inclusive ${gauge.figure(listing.inclusive)}`];
  if (listing.isStale) facts.push("stale: the code has changed since the recording");
  const heading = element("h3", {}, listing.name, element("span", { className: "quiet" }, facts.join(" · ")));
  const lines = element("div", { className: "lines" }, ...listing.lines.flatMap((line) => drawLine(listing.file, line, hottest)));
  return element("div", { className: "listing" }, heading, lines);
}

function drawSource(gaugeName) {
  gauge = GAUGES[gaugeName];
  const places = report.files.flatMap((file) => file.places);
  if (places.length === 0) return;
  document.querySelectorAll("#gauge input").forEach((input) => (input.checked = input.value === gaugeName));
  const hottest = places.reduce((a, b) => (gauge.weight(b.own) > gauge.weight(a.own) ? b : a));
  byId("source").replaceChildren();
  for (const listing of report.listings.toSorted((a, b) => gauge.weight(b.own) - gauge.weight(a.own))) {
    byId("source").append(drawListing(listing, gauge.weight(hottest.own) || 1));
  }
  showDetail(hottest);
}

/** Lists the lines at the peak, and turns the source that they link to over to memory. */
function showPeak() {
  byId("at-peak").open = true;
  byId("at-peak").scrollIntoView({ block: "nearest" });
  drawSource("memory");
}

document.addEventListener("click", followLink);
byId("peak")?.addEventListener("click", showPeak);
byId("gauge")?.addEventListener("change", (event) => drawSource(event.target.value));
drawFlame([report.flame]);
drawSource(report.gauge);
