// The side panel: the chosen box, or the search's results, or else the model at a glance.

const MOST_LISTED = 200;

function row(colorName, name, note, onclick) {
  // A long name breaks at its separators.
  const words = name.split(/(?<=[/.+])(?=\w)/).flatMap((word) => [word, element("wbr")]);
  const parts = [element("span", "name", words), element("span", "note", note)];
  const made = element(onclick ? "button" : "div", "row", colorName && dot(colorName), parts);
  made.onclick = onclick;
  return made;
}

function group(title, items, toRow) {
  if (!items.length) return [];
  const more = items.length - MOST_LISTED;
  const rows = items.slice(0, MOST_LISTED).map(toRow);
  return [element("h3", "", title), ...rows, more > 0 ? element("p", "", `${count(more)} more`) : null];
}

function boxRow(box, tab = state.tab) {
  return row(box.kind, box.name || box.title, box.name ? head(box.title, 26) : box.kind, () =>
    choose({ tab, box }),
  );
}

function valueRow(value, box) {
  const name = value.name || value.box?.title || "constant";
  const made = row(value.layout, name, value.sized, box ? () => choose({ box }) : null);
  made.title = `${value.type}, ${bytes(value.bytes)}`;
  return made;
}

/** The boxes of another drawing that come from the same nodes of the model. */
function counterparts(box, tab) {
  return drawingOf(tab).boxes.filter((other) =>
    isPort(box)
      ? other.kind === box.kind && other.title === box.title && drawingOf(tab).root.includes(other.id)
      : other.origins.some((origin) => box.origins.includes(origin)),
  );
}

function boxDetails(box) {
  const elsewhere = Object.keys(data.drawings).filter((tab) => drawingOf(tab).boxes[box.id] !== box);
  const titles = { model: "Nodes of the model", before: "Before fusion", after: "After fusion" };
  const readers = [...new Set(box.outputs.flatMap((value) => value.readers))];
  const launchRow = (launch) => {
    const speed = gigaflops(launch) && `${gigaflops(launch)} GFLOP/s`;
    const cost = [duration(launch.seconds), launch.seconds && percent(launch.seconds), speed];
    return row(null, launch.name, cost.filter(Boolean).join(", "), () => choose({ tab: "profile", box }));
  };
  return [
    element("h2", "", box.title),
    element("p", "", box.name),
    group("Kernels", data.profileFailure ? [] : box.launches, launchRow),
    group("Inputs", box.inputs, (value) => valueRow(value, value.box)),
    group("Outputs", box.outputs, (value) => valueRow(value, value.readers[0])),
    group("Read by", readers, (reader) => boxRow(reader)),
    ...elsewhere.map((tab) => group(titles[tab], counterparts(box, tab), (x) => boxRow(x, tab))),
    group("IR", box.code ? [box.code] : [], (code) => element("pre", "", code)),
  ];
}

function searchResults() {
  const found = foundBoxes();
  return [
    element("h2", "", `${count(found.length)} found`),
    element("p", "", "Enter goes to the next, and Shift+Enter to the one before."),
    group("Nodes", found, (box) => boxRow(box)),
  ];
}

function glance() {
  const drawing = drawingOf(state.tab);
  const ports = (kind) => drawing.root.map((id) => drawing.boxes[id]).filter((x) => x.kind === kind);
  const portRow = (box) => {
    const [value] = [...box.inputs, ...box.outputs];
    return row(null, box.title, value.type, () => choose({ box }));
  };
  const kinds = {
    anchor: "Products and convolutions",
    reduction: "Reductions",
    elementwise: "Elementwise",
    view: "Views",
    opaque: "Others",
    control: "Control flow",
  };
  const tally = (names, items, keyOf) =>
    names.map((name) => [name, items.filter((x) => keyOf(x) === name)]).filter(([, x]) => x.length);
  const computed = drawing.values.filter((value) => value.box);
  const layouts = tally(["plain", "channels_last", "blocked"], computed, (value) => value.layout);
  const facts = [
    ["Target", data.target],
    ["Threads", count(data.threads)],
    ["Packed weights", bytes(data.weightBytes)],
    ["Arena", bytes(data.memory.arenaBytes)],
    ["Kernels in a call", data.profileFailure ? "not measured" : duration(totalSeconds)],
  ];
  const keys = [
    ["Move", "drag, scroll"],
    ["Zoom", "ctrl+scroll, + - f"],
    ["Follow an edge", "arrow keys"],
    ["Change the view", "1 to 5"],
    ["Back to this", "esc"],
  ];
  const plainRow = ([name, note]) => row(null, name, String(note));
  return [
    element("h2", "", data.title),
    element("p", "", `Compiled by Sorus ${data.version}`),
    facts.map(plainRow),
    group("Sizes shown for", data.sizes, plainRow),
    group("Inputs", ports("input"), portRow),
    group("Outputs", ports("output"), portRow),
    group("Values by layout (edge colours)", layouts, ([name, values]) =>
      row(name, name, count(values.length), () => choose({ query: "@" + name })),
    ),
    group("Nodes", tally(Object.keys(kinds), drawing.boxes, (box) => box.kind), ([kind, boxes]) =>
      row(kind, kinds[kind], count(boxes.length)),
    ),
    group("Keys", keys, plainRow),
  ];
}

function showDetails() {
  const parts = state.box ? boxDetails(state.box) : state.query ? searchResults() : glance();
  byId("details").replaceChildren(element("div", "", parts.flat()));
  byId("details").scrollTop = 0;
}
