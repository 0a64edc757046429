"use strict";
// Steps through the JSON that tape_html.cpp wrote. Text only ever becomes text nodes.

const { title, loss, entries, excerpts, sweep } = JSON.parse(document.getElementById("tape").textContent);
const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("chart").namespaceURI, tag), attributes, children);

// A step is an entry of the forward pass, or after those a visit of the sweep.

const turn = entries.length;
const stepCount = turn + sweep.length;
const entryAt = (step) => (step < turn ? step : sweep[step - turn].at);
let now = 0;

entries.forEach((entry, at) => {
  Object.assign(entry, { lastUse: at, parts: [], sweptAt: Infinity });
  entry.sources = [...new Set(entry.inputs)].filter((input) => input >= 0);
  for (const input of entry.sources) entries[input].lastUse = at;
  entry.opensModule = at === 0 || entry.module !== entries[at - 1].module;
  entry.band = at > 0 && entries[at - 1].band !== entry.opensModule;
});
sweep.forEach((visit, i) => {
  entries[visit.at].sweptAt = turn + i;
  for (const give of visit.gives) entries[give.to].parts.push({ ...give, from: visit.at, step: turn + i });
});

// The graph. Each value keeps a lane from its entry down to its last use.

const rowHeight = 26;
const lanes = [];
entries.forEach((entry, at) => {
  const ending = entry.sources.filter((input) => entries[input].lastUse === at);
  const free = lanes.findIndex((busyUntil) => busyUntil <= at);
  if (ending.length > 0) entry.lane = Math.min(...ending.slice(0, 100).map((input) => entries[input].lane));
  else entry.lane = free >= 0 ? free : lanes.length;
  lanes[entry.lane] = entry.lastUse;
});
const laneWidth = Math.min(18, 170 / lanes.length);
const gutter = 28 + laneWidth * (lanes.length - 1);
const xOf = (at) => 14 + laneWidth * entries[at].lane;
const yOf = (at) => (at + 0.5) * rowHeight;

function stateOf(at) {
  if (entries[at].sweptAt <= now) return "swept";
  return at <= now ? "made" : "";
}

function edge(from, to, top) {
  const [x0, x1, y] = [xOf(from), xOf(to), yOf(to)];
  const bend = y - rowHeight * 0.8;
  const d = `M${x0},${Math.max(yOf(from), Math.min(top, bend))} V${bend} Q${x0},${y} ${x1},${y}`;
  return svg("path", { d, class: `${stateOf(to)} ${to === entryAt(now) ? "now" : ""}` });
}

function dot(at) {
  const entry = entries[at];
  // `backward` frees what an entry saved when it passes it.
  const holds = entry.saved.some((saved) => !saved.number) && (now < turn ? at <= now : at < entryAt(now));
  const [x, y, look] = [xOf(at), yOf(at), `${stateOf(at)} ${holds ? "holds" : ""}`];
  return entry.isSource
    ? svg("rect", { x: x - 5, y: y - 5, width: 10, height: 10, class: look })
    : svg("circle", { cx: x, cy: y, r: 5.5, class: look });
}

function row(at) {
  const entry = entries[at];
  const arrived = entry.parts.filter((part) => part.step <= now).length;
  const waiting = entry.parts.length > 1 ? `∇ ${arrived} of ${entry.parts.length}` : "∇";
  const node = html("div", { class: "row", title: `${entry.call}  ${entry.type}  ${entry.module}` },
    html("span", { class: "index" }, `%${at}`),
    html("span", { class: "call" }, entry.call),
    html("span", { class: "type" }, entry.type),
    entry.partOf && html("span", { class: "type" }, `in ${entry.partOf}`),
    arrived > 0 && (entry.sweptAt >= now || entry.isSource) && html("span", { class: "waiting" }, waiting),
    entry.opensModule && html("span", { class: "module" }, entry.module));
  node.classList.toggle("band", entry.band);
  node.classList.toggle("ahead", now < turn ? at > now : entry.sweptAt === Infinity);
  node.classList.toggle("now", at === entryAt(now));
  Object.assign(node.style, { top: `${at * rowHeight}px`, height: `${rowHeight}px`, paddingLeft: `${gutter}px` });
  node.onclick = () => goToEntry(at);
  return node;
}

// Only the rows in view exist, so a long tape is as quick as a short one.
function drawGraph() {
  const { scrollTop, clientHeight } = byId("graph");
  const first = Math.max(0, Math.floor(scrollTop / rowHeight) - 5);
  const end = Math.min(turn, Math.ceil((scrollTop + clientHeight) / rowHeight) + 5);
  const [top, height] = [first * rowHeight, (end - first) * rowHeight];
  const edges = [];
  const passing = new Set();
  for (let to = first; to < turn; ++to) {
    for (const from of entries[to].sources) {
      if (from >= end || (to >= end && passing.has(from))) continue;
      if (to >= end) passing.add(from);
      edges.push(edge(from, to, top));
    }
  }
  const shown = Array.from({ length: end - first }, (_, i) => first + i);
  // Where edges share a lane, the one that has got furthest lies on top.
  const rank = (path) => ["", "made", "swept"].findLastIndex((name) => !name || path.classList.contains(name));
  edges.sort((a, b) => rank(a) - rank(b));
  const drawing = svg("svg", { width: gutter, height, viewBox: `0 ${top} ${gutter} ${height}` }, edges, shown.map(dot));
  drawing.style.top = `${top}px`;
  byId("rows").replaceChildren(...shown.map(row), drawing);
}

// The current entry.

function numbers({ shape, numbers }) {
  if (numbers.length === 0) return html("p", {}, "empty");
  const columns = shape.length > 1 ? shape.at(-1) : Math.min(numbers.length, 8);
  const block = shape.length > 2 ? columns * shape.at(-2) : Infinity;
  const table = html("table");
  for (let i = 0; i < numbers.length; i += columns) {
    const cells = numbers.slice(i, i + columns).map((number) => html("td", {}, number));
    table.append(html("tr", i > 0 && i % block === 0 ? { class: "block" } : {}, cells));
  }
  return table;
}

function contents(value) {
  if (!value) return html("p", {}, "Not kept, as no rule saved it. A Tape with {.keep_values = true} shows it.");
  if (value.numbers) return numbers(value);
  if (!value.summary) return html("p", {}, "The meta device has no values.");
  return html("table", {},
    html("tr", {}, value.summary.map(([name]) => html("th", {}, name))),
    html("tr", {}, value.summary.map(([, number]) => html("td", {}, number))));
}

function link(at) {
  const node = html("a", {}, `%${at} ${entries[at].call.slice(0, 48)}`);
  node.onclick = () => goToEntry(at);
  return node;
}

const card = (caption, value) => html("div", { class: "card" }, html("p", {}, caption), contents(value),
  value?.note && html("p", {}, value.note));
const sign = (text) => html("span", { class: "sign" }, text);
const section = (id, heading, ...cards) =>
  html("section", { id }, html("h3", {}, heading), html("div", { class: "cards" }, ...cards));
const note = (text) => html("p", {}, text);

const mostCards = 12;
const some = (items, show) => [
  ...items.slice(0, mostCards).flatMap(show),
  items.length > mostCards && note(`and ${items.length - mostCards} more`),
];

function partNote(give) {
  if (give.isSlice) return `, for a part of it: ${give.part.type}`;
  return give.summedFrom && `, summed over the broadcast from ${give.summedFrom}`;
}

function arriving(at, gradient) {
  const { parts } = entries[at];
  if (!gradient) return section("arriving", "Gradient arriving", note("Only the op's later outputs have one."));
  if (parts.length === 0) return section("arriving", "Gradient arriving", card("the seed", gradient));
  const cards = some(parts, (part, i) => [i > 0 && sign("+"), card(["from ", link(part.from), partNote(part)], part.part)]);
  if (parts.length > 1 || parts[0].isSlice) cards.push(sign("="), card("the total", gradient));
  const heading = parts.length > 1 ? `Gradient arriving: it was used ${parts.length} times, so the parts add up` : "Gradient arriving";
  return section("arriving", heading, cards);
}

function leaving(at, gives) {
  const nothing = entries[at].isSource ? "None: this is what backward returns." : "None that is needed.";
  return section("leaving", "Gradient leaving",
    gives.length > 0 ? some(gives, (give) => card(["to ", link(give.to), partNote(give)], give.part)) : note(nothing));
}

function savedCard(saved) {
  if (saved.number) return card("a number", { shape: [], numbers: [saved.number] });
  if (saved.value) return card(`a constant ${saved.value.type}`, saved.value);
  return card(link(saved.entry), entries[saved.entry].value);
}

function excerpt({ first, line, lines }) {
  return html("pre", { id: "source" }, lines.map((text, i) =>
    html("div", first + i === line ? { class: "now" } : {}, `${String(first + i).padStart(4)}  ${text}`)));
}

function drawDetail() {
  const at = entryAt(now);
  const entry = entries[at];
  const visit = sweep[now - turn];
  const module = [entry.module, entry.moduleType && (entry.module ? `(${entry.moduleType})` : entry.moduleType)]
    .filter(Boolean).join(" ");
  const facts = [`${entry.type} on ${entry.device}`, entry.partOf && `part of ${entry.partOf}`,
    module && `in ${module}`, entry.where && `at ${entry.where}`];
  const input = (from) => card(link(from), entries[from].value);
  byId("detail").replaceChildren(html("div", {},
    html("h2", {}, `%${at} = ${entry.call}`),
    note(facts.filter(Boolean).join(", ")),
    excerpts[entry.excerpt] && excerpt(excerpts[entry.excerpt]),
    visit && arriving(at, visit.gradient),
    !visit && entry.sources.length > 0 && section("inputs", "Inputs", some(entry.sources, input)),
    !visit && section("value", at === loss ? "Value: the loss" : "Value", card(entry.type, entry.value)),
    visit && leaving(at, visit.gives),
    entry.saved.length > 0 && section("saved", "Saved for its rule", some(entry.saved, savedCard)),
    visit && section("value", "Value", card(entry.type, entry.value))));
}

// Memory after each step, as `backward` would have it.

const savedBytes = [];
const gradientBytes = [];
for (const entry of entries) {
  savedBytes.push((savedBytes.at(-1) ?? 0) + entry.savedBytes);
  gradientBytes.push(0);
}
const pending = new Set([loss]);
let inFlight = entries[loss].bytes;
for (const { at, gives } of sweep) {
  for (const { to } of gives) {
    if (!pending.has(to)) inFlight += entries[to].bytes;
    pending.add(to);
  }
  if (!entries[at].isSource && pending.delete(at)) inFlight -= entries[at].bytes;
  savedBytes.push(at > 0 ? savedBytes[at - 1] : 0);
  gradientBytes.push(inFlight);
}
const totalBytes = savedBytes.map((bytes, step) => bytes + gradientBytes[step]);
const peak = totalBytes.reduce((a, b) => Math.max(a, b));

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power > 0 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const cursor = svg("line", { y1: 0, y2: 1 });
function area(bytes, name) {
  const tops = bytes.map((value, step) => `V${(1 - value / (peak || 1)).toFixed(3)} H${step + 1}`);
  return svg("path", { class: name, d: `M0,1 ${tops.join(" ")} V1 Z` });
}

function drawMemory() {
  fill(cursor, { x1: now + 0.5, x2: now + 0.5 }, []);
  byId("memory").replaceChildren("The tape holds ",
    html("strong", { class: "saved" }, `${size(savedBytes[now])} of saved values`), " and ",
    html("strong", { class: "gradients" }, `${size(gradientBytes[now])} of gradients`),
    `. The most is ${size(peak)}. Parameters are not counted.`);
}

// Moving.

function goTo(step) {
  now = Math.max(0, Math.min(stepCount - 1, step));
  document.body.classList.toggle("reverse", now >= turn);
  byId("phase").textContent = now < turn
    ? `Forward pass: ${now + 1} of ${turn}`
    : `Reverse sweep: ${now - turn + 1} of ${sweep.length}`;
  byId("slider").value = now;
  byId("first").disabled = byId("back").disabled = now === 0;
  byId("last").disabled = byId("next").disabled = now === stepCount - 1;
  const graph = byId("graph");
  const y = yOf(entryAt(now));
  const margin = Math.min(4 * rowHeight, graph.clientHeight / 2);
  graph.scrollTop = Math.max(y + margin - graph.clientHeight, Math.min(graph.scrollTop, y - margin));
  drawGraph();
  drawDetail();
  drawMemory();
}

// An entry in the present direction, if the sweep visits it.
function goToEntry(at) {
  goTo(now >= turn && entries[at].sweptAt < Infinity ? entries[at].sweptAt : at);
}

function goToOtherModule(direction) {
  const { module } = entries[entryAt(now)];
  let step = now + direction;
  while (step > 0 && step < stepCount - 1 && step !== turn && entries[entryAt(step)].module === module) step += direction;
  goTo(step);
}

const moves = {
  first: () => goTo(0),
  back: () => goTo(now - 1),
  next: () => goTo(now + 1),
  turn: () => goTo(turn),
  last: () => goTo(stepCount - 1),
};
const keys = {
  Home: moves.first, ArrowLeft: moves.back, ArrowRight: moves.next, l: moves.turn, L: moves.turn, End: moves.last,
  ArrowUp: byRows(-1), ArrowDown: byRows(1),
  PageUp: () => goToOtherModule(-1), PageDown: () => goToOtherModule(1),
};
// Up and down follow the rows, which the sweep climbs.
function byRows(rows) {
  return () => goTo(now + (now < turn ? rows : -rows));
}

for (const [id, move] of Object.entries(moves)) byId(id).onclick = move;
document.onkeydown = (event) => {
  if (!Object.hasOwn(keys, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.target === byId("modules")) return;
  event.preventDefault();
  keys[event.key]();
};
byId("slider").max = stepCount - 1;
byId("slider").oninput = (event) => goTo(Number(event.target.value));
byId("chart").onclick = (event) => {
  const { left, width } = byId("chart").getBoundingClientRect();
  goTo(Math.floor(((event.clientX - left) / width) * stepCount));
};
byId("graph").onscroll = window.onresize = drawGraph;

const modules = new Map();
entries.forEach(({ module }, at) => module && !modules.has(module) && modules.set(module, at));
fill(byId("modules"), modules.size > 0 ? {} : { hidden: "" },
  [html("option", { value: "" }, "Go to a module"), [...modules].map(([name, at]) => html("option", { value: at }, name))]);
byId("modules").onchange = ({ target }) => {
  if (target.value) goToEntry(Number(target.value));
  target.value = "";
  target.blur();
};

document.title = byId("title").textContent = title;
byId("rows").style.height = `${turn * rowHeight}px`;
fill(byId("chart"), { viewBox: `0 0 ${stepCount} 1` }, [area(totalBytes, "gradients"), area(savedBytes, "saved"), cursor]);
goTo(0);
