// A drawing's boxes and wires at their final coordinates. A subgraph is laid out inside its owner.

const FONTS = {
  title: "600 12px system-ui, sans-serif",
  name: "11px system-ui, sans-serif",
  type: "10px ui-monospace, Menlo, Consolas, monospace",
};
const [PADDING, HEADER, CAPTION, STUB, LABEL] = [16, 36, 24, 22, 13];
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, font) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

const head = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);
/** The ends of names are what tells them apart. */
const tail = (text, length) => (text.length > length ? "…" + text.slice(1 - length) : text);

function sceneOf(drawing) {
  if (!drawing.scene) {
    const graph = layOut(drawing, drawing.root, false);
    drawing.scene = { width: graph.width, height: graph.height, items: [], frames: [], wires: [] };
    gather(drawing.scene, graph, 0, 0);
  }
  return drawing.scene;
}

function layOut(drawing, ids, isInner) {
  const own = ids.map((id) => boxItem(drawing, drawing.boxes[id]));
  // The model's own outputs stay where they are made, which saves long edges.
  for (const item of own) item.isLast = isInner && item.kind === "output";
  const nets = new Map();
  for (const source of own) {
    for (const value of source.box.outputs) nets.set(value, { value, source, targets: [] });
  }
  // What a subgraph reads from outside enters through a tag, and is an input of its owner.
  const tags = [];
  for (const item of own) {
    for (const value of item.reads.filter((value) => value.box)) {
      if (!nets.has(value) && isInner) {
        const title = "↑ " + tail(value.name || value.box.title, 26);
        tags.push({ ...pill(title), kind: "outer", box: value.box, value });
        nets.set(value, { value, source: tags.at(-1), targets: [] });
      }
      nets.get(value)?.targets.push(item);
    }
  }
  const [items, used] = [[...tags, ...own], [...nets.values()].filter((x) => x.targets.length)];
  const size = placeItems(rankItems(items, used));
  return { ...size, items, nets: used, outerValues: tags.map((tag) => tag.value) };
}

const pill = (title) => ({ title, width: textWidth(title, FONTS.title) + 26, height: 24 });

function boxItem(drawing, box) {
  const item = (box.item = { box, kind: box.kind, reads: box.inputs });
  if (isPort(box)) return Object.assign(item, pill(tail(box.title, 34)));
  const more = box.origins.length > 1 ? `  +${box.origins.length - 1}` : "";
  Object.assign(item, { title: head(box.title, 40), name: tail(box.name, 34) + more });
  item.time = box.seconds ? duration(box.seconds) : "";
  const timeWidth = item.time && textWidth(item.time, FONTS.type) + 14;
  const widths = [textWidth(item.title, FONTS.title) + timeWidth, textWidth(item.name, FONTS.name)];
  Object.assign(item, { width: Math.max(...widths) + 24, height: item.name ? 40 : 26 });
  item.regions = box.regions.map(({ name, boxes }) => ({ name, ...layOut(drawing, boxes, true) }));
  if (item.regions.length) {
    const inner = sum(item.regions, (region) => frameWidth(region) + PADDING) + PADDING;
    item.width = Math.max(item.width, inner);
    item.height = HEADER + CAPTION + most(item.regions, (x) => x.height) + 2.5 * PADDING;
    item.reads = [...new Set([...box.inputs, ...item.regions.flatMap((x) => x.outerValues)])];
  }
  return item;
}

const frameWidth = (region) => Math.max(region.width, 60) + 2 * PADDING;

function gather(scene, graph, left, top) {
  for (const item of graph.items) {
    scene.items.push(item);
    item.rect = { x: left + item.x - item.width / 2, y: top + item.y, w: item.width, h: item.height };
    let x = item.rect.x + PADDING;
    for (const region of item.regions ?? []) {
      const [y, w] = [item.rect.y + HEADER + PADDING / 2, frameWidth(region)];
      scene.frames.push({ name: region.name, x, y, w, h: item.height - HEADER - 1.5 * PADDING });
      gather(scene, region, x + (w - region.width) / 2, y + CAPTION);
      x += w + PADDING;
    }
  }
  for (const wire of wiresOf(graph.nets)) {
    wire.points = wire.points.map(([x, y]) => [left + x, top + y]);
    scene.wires.push(wire);
  }
}

/** One wire runs through a net's bends, and one leaves it for each reader. */
function wiresOf(nets) {
  const [wires, arrivals] = [[], new Map()];
  for (const { value, source, targets, path } of nets) {
    const index = source.nets.findIndex((net) => net.value === value);
    const x = spread(source, index, source.nets.length);
    const start = [[x, source.y + source.height], [x, source.bottom + LABEL]];
    const bends = path.slice(1).flatMap((bend) => [[bend.x, bend.top], [bend.x, bend.bottom]]);
    const trunk = [...start, ...bends];
    if (targets.some((target) => target.rank - source.rank > path.length)) {
      wires.push({ value, points: [start[1], [x - STUB, source.bottom + LABEL + STUB]], isStub: true });
    }
    wires.push({ value, points: trunk, hasLabel: source.kind !== "outer" });
    for (const target of targets) {
      const from = trunk[2 * (target.rank - source.rank) - 1];
      const stub = [target.x + 2 * STUB, target.top - STUB];
      wires.push({ value, target, points: [from ?? stub], isStub: !from });
      if (!arrivals.has(target)) arrivals.set(target, []);
      arrivals.get(target).push(wires.at(-1));
    }
  }
  for (const [target, incoming] of arrivals) {
    incoming.sort((a, b) => a.points[0][0] - b.points[0][0]);
    incoming.forEach((wire, index) => {
      const x = spread(target, index, incoming.length);
      wire.points.push([x, target.top], [x, target.y]);
    });
  }
  return wires;
}

function spread(item, index, total) {
  return item.x + (index - (total - 1) / 2) * Math.min(16, (item.width - 20) / total);
}
