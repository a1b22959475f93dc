// Tabs, search, keys and the theme. The address holds what is chosen, so Back works.

const viewOf = (tab) => ({ memory: memoryView, profile: profileView })[tab] ?? graphView;
const search = byId("search");

function render() {
  for (const button of byId("tabs").children) button.ariaCurrent = String(button.name === state.tab);
  const view = viewOf(state.tab);
  for (const each of [graphView, memoryView, profileView]) each.section.hidden = each !== view;
  if (search.value.trim() !== state.query) search.value = state.query;
  showTip(null, null);
  if (state.box) view.reveal?.(state.box);
  view.paint();
  showDetails();
}

function choose(changes) {
  const isNewTab = changes.tab && changes.tab !== state.tab;
  Object.assign(state, changes);
  const address = new URLSearchParams({ tab: state.tab });
  if (state.box) address.set("box", state.box.id);
  if (state.query) address.set("query", state.query);
  render();
  history[isNewTab ? "pushState" : "replaceState"](null, "", "#" + address);
}

function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  state.tab = Object.hasOwn(TABS, address.get("tab")) ? address.get("tab") : "after";
  state.box = drawingOf(state.tab).boxes[parseInt(address.get("box"))] ?? null;
  state.query = address.get("query") ?? "";
  render();
}

/** What is chosen stays chosen, in whatever form the other drawing has it. */
function switchTo(tab) {
  const isSame = !state.box || drawingOf(tab) === drawingOf(state.tab);
  choose({ tab, box: isSame ? state.box : (counterparts(state.box, tab)[0] ?? null) });
}

function stepThrough(boxes, step) {
  const index = boxes.indexOf(state.box);
  const box = boxes.at(index < 0 ? Math.min(step, 0) : (index + step) % boxes.length);
  if (box) choose({ box });
}

const sourcesOf = (box) => box.inputs.map((value) => value.box).filter(Boolean);
const readersOf = (box) => [...new Set(box.outputs.flatMap((value) => value.readers))];
const follow = (next, step) => () => stepThrough(state.box ? next(state.box) : [], step);
const siblingsOf = (box) => [...new Set(sourcesOf(box).flatMap(readersOf))];
const KEYS = new Map([
  ["/", () => search.select()],
  ["Escape", () => choose(state.box ? { box: null } : { query: "" })],
  ["+", () => viewOf(state.tab).zoom?.(1.4)],
  ["=", () => viewOf(state.tab).zoom?.(1.4)],
  ["-", () => viewOf(state.tab).zoom?.(1 / 1.4)],
  ["f", () => viewOf(state.tab).fit?.()],
  ["ArrowUp", follow(sourcesOf, 1)],
  ["ArrowDown", follow(readersOf, 1)],
  ["ArrowLeft", follow(siblingsOf, -1)],
  ["ArrowRight", follow(siblingsOf, 1)],
  ...Object.keys(TABS).map((tab, index) => [String(index + 1), () => switchTo(tab)]),
]);

onkeydown = (event) => {
  if (event.target === search) {
    if (event.key === "Enter") stepThrough(foundBoxes(), event.shiftKey ? -1 : 1);
    if (event.key === "Escape") search.blur();
  } else if (KEYS.has(event.key) && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    KEYS.get(event.key)();
  }
};
search.oninput = () => choose({ query: search.value.trim(), box: null });

for (const [tab, label] of Object.entries(TABS)) {
  const boxes = data.drawings[tab]?.boxes.filter((box) => !isPort(box));
  const button = element("button", "", label, boxes ? element("small", "", count(boxes.length)) : null);
  byId("tabs").append(Object.assign(button, { name: tab, onclick: () => switchTo(tab) }));
}
const theme = document.documentElement.classList;
theme.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
byId("theme").onclick = () => (theme.toggle("dark"), render());
byId("title").textContent = data.title;
document.title = `${data.title} · Sorus`;
onresize = () => viewOf(state.tab).paint();
onhashchange = readAddress;
readAddress();
