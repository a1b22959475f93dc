// The data, what the user has chosen, and helpers. Text reaches the page only as text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const TABS = {
  model: "Model",
  before: "Before fusion",
  after: "After fusion",
  memory: "Memory",
  profile: "Profile",
};

/** `box` is a box of the tab's drawing. The memory plan and the profile use that after fusion. */
const state = { tab: "after", box: null, query: "" };
const drawingOf = (tab) => data.drawings[tab] ?? data.drawings.after;
const isPort = (box) => box.kind === "input" || box.kind === "output";
const sum = (items, valueOf) => items.reduce((total, item) => total + (valueOf(item) ?? 0), 0);
const most = (items, valueOf) => items.reduce((best, item) => Math.max(best, valueOf(item)), 0);
const totalSeconds = sum(data.launches, (launch) => launch.seconds);

for (const drawing of Object.values(data.drawings)) {
  for (const value of drawing.values) value.readers = [];
  drawing.boxes.forEach((box, id) => {
    Object.assign(box, { id, launches: [], origins: box.origins ?? [], regions: box.regions ?? [] });
    box.inputs = box.inputs.map((number) => drawing.values[number]);
    box.outputs = box.outputs.map((number) => drawing.values[number]);
    for (const value of box.inputs) value.readers.push(box);
    for (const value of box.outputs) value.box = box;
    const origins = box.origins.map((number) => data.origins[number]);
    box.name = origins[0]?.name ?? "";
    box.text = [
      box.title,
      ...origins.flatMap((origin) => [origin.name, origin.op]),
      ...box.outputs.flatMap((value) => [value.name, value.type, value.sized, "@" + value.layout]),
    ].join("\n").toLowerCase();
  });
}
for (const launch of data.launches) {
  launch.box = data.drawings.after.boxes[launch.box] ?? null;
  launch.box?.launches.push(launch);
  launch.from = launch.origins.map((number) => data.origins[number].name).join(", ");
}
for (const box of data.drawings.after.boxes) box.seconds = sum(box.launches, (x) => x.seconds);

function matches(text) {
  return state.query.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

const foundBoxes = () => drawingOf(state.tab).boxes.filter((box) => matches(box.text));

/** Strings among the children become text nodes. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat()) if (child !== null) made.append(child);
  return made;
}

function dot(colorName) {
  const made = element("span", "dot");
  made.style.background = `var(--${colorName})`;
  return made;
}

const fact = (value, label) => element("div", "", element("b", "", value), label);
const count = (number) => number.toLocaleString("en");
const percent = (seconds) => `${((100 * seconds) / (totalSeconds || 1)).toFixed(1)}%`;

function bytes(number) {
  if (number === null) return "depends on data";
  const power = Math.min(Math.floor(Math.log2(Math.max(number, 1)) / 10), 4);
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${(number / 1024 ** power).toFixed(power ? 1 : 0)} ${unit}`;
}

function duration(seconds) {
  if (seconds === null) return "inlined";
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${(seconds * scale).toFixed(seconds * scale < 10 ? 2 : 1)} ${unit}`;
}

function gigaflops({ flops, seconds }) {
  return flops && seconds ? (flops / seconds / 1e9).toFixed(1) : "";
}

/** A canvas's context in CSS pixels, cleared, with a way to get the theme's colours. */
function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  const style = getComputedStyle(canvas);
  const colors = new Map();
  const color = (name) =>
    colors.get(name) ?? colors.set(name, style.getPropertyValue("--" + name)).get(name);
  return { context, width, height, color };
}

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(element("b", "", lines[0]), ...lines.slice(1).map((x) => element("p", "", x)));
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

/** Calls `drag(dx, dy, event)` as the pointer is dragged, or `click(event)` if it hardly moves. */
function onPointer(canvas, { drag, click, hover = () => null }) {
  let last = null;
  let travelled = 0;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    [last, travelled] = [event, 0];
  };
  canvas.onpointermove = (event) => {
    showTip(event, last ? null : hover(event));
    if (!last) return;
    const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
    [last, travelled] = [event, travelled + Math.hypot(dx, dy)];
    drag(dx, dy, event);
  };
  canvas.onpointerup = (event) => {
    if (last && travelled < 4) click(event);
    last = null;
  };
  canvas.onpointercancel = () => (last = null);
  canvas.onpointerleave = (event) => showTip(event, null);
}
