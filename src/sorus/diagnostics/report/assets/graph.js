// Painting a scene, and moving around in it. Only what is in sight is painted.

const graphView = (() => {
  const [canvas, overview] = [byId("graph"), byId("overview")];
  const MARGIN = 36;
  const slowest = most(data.drawings.after.boxes, (box) => box.seconds) || 1;
  const scene = () => sceneOf(drawingOf(state.tab));
  const isMatch = (item) => state.query && matches(item.box.text);

  /** `x` and `y` are the point of the scene that is in the middle of the canvas. */
  function camera() {
    if (!scene().camera) {
      const { width, height, items } = scene();
      const scale = Math.max(Math.min(widthScale(), 1), 0.7);
      const isWide = width * scale > canvas.clientWidth;
      const first = items.reduce((a, b) => (b.rect.y < a.rect.y ? b : a)).rect;
      const y = Math.min((canvas.clientHeight / 2 - MARGIN) / scale, height / 2);
      scene().camera = { x: isWide ? first.x + first.w / 2 : width / 2, y, scale };
    }
    return scene().camera;
  }

  const widthScale = () => (canvas.clientWidth - 2 * MARGIN) / (scene().width + 160);

  function scenePoint({ offsetX, offsetY }) {
    const { x, y, scale } = camera();
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    return [x + (offsetX - width / 2) / scale, y + (offsetY - height / 2) / scale];
  }

  function inSight() {
    const [left, top] = scenePoint({ offsetX: 0, offsetY: 0 });
    const [right, bottom] = scenePoint({ offsetX: canvas.clientWidth, offsetY: canvas.clientHeight });
    return { left, top, right, bottom };
  }

  function paint() {
    const paper = surface(canvas);
    const { context, width, height } = paper;
    // When the window is resized, the top of the view stays.
    camera().y += (height - (camera().height ?? height)) / 2 / camera().scale;
    camera().height = height;
    const [{ x, y, scale }, { top, bottom }] = [camera(), inSight()];
    context.translate(width / 2, height / 2);
    context.scale(scale, scale);
    context.translate(-x, -y);
    const shows = (rect) => rect.y < bottom && rect.y + rect.h > top;
    const items = scene().items.filter((item) => shows(item.rect));
    for (const item of items) if (item.regions?.length) paintBox(paper, item, scale);
    for (const frame of scene().frames.filter(shows)) paintFrame(paper, frame);
    const wires = scene().wires.filter(({ points }) => points[0][1] < bottom && points.at(-1)[1] > top);
    for (const wire of wires) paintWire(paper, wire, scale);
    if (scale > 0.55) for (const wire of wires) if (wire.hasLabel) paintType(paper, wire);
    for (const item of items) if (!item.regions?.length) paintBox(paper, item, scale);
    paintOverview();
  }

  function paintFrame({ context, color }, { name, x, y, w, h }) {
    context.beginPath();
    context.roundRect(x, y, w, h, 6);
    context.fillStyle = color("back");
    context.fill();
    context.fillStyle = color("faint");
    context.font = FONTS.name;
    context.fillText(name, x + 8, y + 13);
  }

  function paintWire({ context, color }, { value, target, points, isStub }, scale) {
    const readers = target ? [target.box] : value.readers;
    const isChosen = state.box && (value.box === state.box || readers.includes(state.box));
    context.strokeStyle = context.fillStyle = color(isChosen ? "accent" : value.layout);
    context.lineWidth = Math.max(isChosen ? 2.2 : value.layout === "plain" ? 1.2 : 1.8, 0.6 / scale);
    context.setLineDash(isStub ? [3, 3] : []);
    context.beginPath();
    let [x, y] = points[0];
    context.moveTo(x, y);
    for (const [nextX, nextY] of points.slice(1)) {
      if (nextX === x) context.lineTo(x, nextY);
      else context.bezierCurveTo(x, (y + nextY) / 2 + 6, nextX, (y + nextY) / 2 - 6, nextX, nextY);
      [x, y] = [nextX, nextY];
    }
    context.stroke();
    context.setLineDash([]);
    if (!target || scale < 0.3) return;
    if (isStub) {
      context.font = FONTS.type;
      context.fillText("↑ " + tail(value.name || value.box.title, 30), points[0][0] + 4, points[0][1] + 4);
    }
    context.beginPath();
    for (const [dx, dy] of [[0, 0], [-3.5, -6], [3.5, -6]]) context.lineTo(x + dx, y + dy);
    context.fill();
  }

  function paintType({ context, color }, { value, points: [[x, y]] }) {
    const outputs = value.box.outputs.filter((output) => output.readers.length);
    if (value !== outputs.at(-1)) return;
    const text = head(value.sized, 40) + (outputs.length > 1 ? `  +${outputs.length - 1}` : "");
    context.font = FONTS.type;
    Object.assign(context, { lineWidth: 3, lineJoin: "round", strokeStyle: color("back") });
    context.strokeText(text, x + 6, y + 8);
    context.fillStyle = color(value.layout === "plain" ? "faint" : value.layout);
    context.fillText(text, x + 6, y + 8);
  }

  function paintBox({ context, color }, item, scale) {
    const { x, y, w, h } = item.rect;
    const isPill = item.name === undefined;
    const mark = item.box === state.box ? "accent" : isMatch(item) ? "match" : null;
    context.beginPath();
    context.roundRect(x, y, w, h, isPill ? h / 2 : 6);
    context.fillStyle = color("panel");
    context.fill();
    context.fillStyle = color(mark === "match" ? mark : item.kind);
    context.globalAlpha = scale < 0.3 && !item.regions?.length ? 0.7 : 0.11;
    context.fill();
    context.globalAlpha = 1;
    context.strokeStyle = color(mark ?? item.kind);
    context.lineWidth = mark ? Math.max(2.5, 2 / scale) : 1;
    context.stroke();
    if (scale < 0.3) return;
    context.font = FONTS.title;
    context.fillStyle = color("text");
    context.fillText(item.title, x + (isPill ? 13 : 12), y + 13);
    if (isPill) return;
    context.font = FONTS.name;
    context.fillStyle = color("faint");
    context.fillText(item.name, x + 12, y + 28);
    if (!item.time) return;
    context.font = FONTS.type;
    context.fillText(item.time, x + w - 10 - context.measureText(item.time).width, y + 13);
    context.fillStyle = color("heat");
    context.fillRect(x + 5, y + h - 4, ((w - 10) * item.box.seconds) / slowest, 3);
  }

  /** Graphs are far taller than wide, so each axis has a scale of its own. */
  function paintOverview() {
    const { context, width, height, color } = surface(overview);
    const [across, down] = [(width - 12) / scene().width, (height - 12) / scene().height];
    const fill = (colorName, alpha, { x, y, w, h }, least) => {
      Object.assign(context, { fillStyle: color(colorName), globalAlpha: alpha });
      context.fillRect(6 + x * across, 6 + y * down, Math.max(w * across, 2), Math.max(h * down, least));
    };
    for (const item of scene().items) fill(item.kind, item.regions?.length ? 0.12 : 0.5, item.rect, 1);
    const whole = (y, h) => ({ x: -6 / across, y, w: width / across, h });
    for (const item of scene().items.filter(isMatch)) fill("match", 1, whole(item.rect.y, 0), 2);
    if (state.box) fill("accent", 1, whole(state.box.item.rect.y, 0), 2);
    const { top, bottom } = inSight();
    fill("text", 0.14, whole(top, bottom - top), 4);
  }

  let isPending = false;
  function move(changes) {
    const moved = Object.assign(camera(), changes);
    moved.x = Math.min(Math.max(moved.x, 0), scene().width);
    moved.y = Math.min(Math.max(moved.y, 0), scene().height);
    if (!isPending) requestAnimationFrame(() => ((isPending = false), paint()));
    isPending = true;
  }

  function pan(dx, dy) {
    const { x, y, scale } = camera();
    move({ x: x - dx / scale, y: y - dy / scale });
  }

  const wholeScale = () => Math.min(widthScale(), (canvas.clientHeight - MARGIN) / scene().height);

  function zoom(factor, [aboutX, aboutY] = [camera().x, camera().y]) {
    const { x, y, scale: old } = camera();
    const scale = Math.min(Math.max(old * factor, Math.min(wholeScale(), 0.5)), 3);
    const kept = old / scale;
    move({ scale, x: aboutX + (x - aboutX) * kept, y: aboutY + (y - aboutY) * kept });
  }

  function fit() {
    const [x, scale] = [scene().width / 2, Math.min(widthScale(), 1)];
    const whole = { x, y: scene().height / 2, scale: Math.min(wholeScale(), 1) };
    move(camera().scale === scale && camera().x === x ? whole : { x, scale });
  }

  function reveal(box) {
    const { left, top, right, bottom } = inSight();
    const { x, y, w, h } = box.item.rect;
    const isReadable = camera().scale > 0.55;
    if (isReadable && x > left && x + w < right && y > top && y + Math.min(h, 80) < bottom) return;
    Object.assign(camera(), { x: x + w / 2, y: y + Math.min(h, 400) / 2 }, isReadable || { scale: 1 });
  }

  function boxAt(event) {
    const [x, y] = scenePoint(event);
    const holds = ({ rect }) => x >= rect.x && x <= rect.x + rect.w && y >= rect.y && y <= rect.y + rect.h;
    return scene().items.findLast(holds)?.box ?? null;
  }

  onPointer(canvas, {
    drag: pan,
    click: (event) => choose({ box: boxAt(event) }),
    hover(event) {
      const box = boxAt(event);
      canvas.style.cursor = box ? "pointer" : "";
      return box && camera().scale < 0.55 ? [box.title, box.name] : null;
    },
  });
  const jump = ({ offsetX, offsetY }) =>
    move({
      y: ((offsetY - 6) / (overview.clientHeight - 12)) * scene().height,
      x: scene().width * (widthScale() < camera().scale ? offsetX / overview.clientWidth : 0.5),
    });
  onPointer(overview, { drag: (dx, dy, event) => jump(event), click: jump });
  canvas.onwheel = (event) => {
    event.preventDefault();
    const unit = event.deltaMode ? 30 : 1;
    const step = Math.min(Math.max(event.deltaY * unit, -30), 30);
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(-step / 120), scenePoint(event));
    else pan(-event.deltaX * unit, -event.deltaY * unit);
  };
  byId("zoom-in").onclick = () => zoom(1.4);
  byId("zoom-out").onclick = () => zoom(1 / 1.4);
  byId("zoom-fit").onclick = fit;

  return { section: byId("graph-view"), paint, reveal, zoom, fit };
})();
