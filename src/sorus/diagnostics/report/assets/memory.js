// The arena: a row for each slot, a bar for each buffer's life, and the bytes in use above them.

const memoryView = (() => {
  const canvas = byId("memory");
  const { regions, arenaBytes } = data.memory;
  const slots = [...data.memory.slots].sort((a, b) => b.bytes - a.bytes);
  const buffers = slots.flatMap((slot) => slot.buffers);
  const length = Math.max(data.launches.length, 1);
  const [GUTTER, CURVE, AXIS, LEAST_ROW, TALLEST] = [124, 90, 34, 15, 8000];
  /** The part of the time axis that is in sight. */
  let [from, span] = [0, length];

  const inUse = new Array(length + 2).fill(0);
  for (const buffer of buffers) {
    inUse[buffer.start] += buffer.bytes;
    inUse[buffer.end] -= buffer.bytes;
  }
  for (let time = 1; time < inUse.length; time++) inUse[time] += inUse[time - 1];
  const peak = most(inUse, (x) => x);
  const unknown = buffers.filter((buffer) => buffer.bytes === null).length;
  byId("memory-facts").append(
    fact(bytes(arenaBytes), `arena, in ${count(slots.length)} slots`),
    fact(bytes(peak), "most in use at once"),
    fact(bytes(sum(buffers, (x) => x.bytes)), `all ${count(buffers.length)} buffers, if none shared`),
    fact(bytes(data.weightBytes), "weights, apart from the arena"),
    unknown ? fact(count(unknown), "sized by data, not counted") : "",
  );

  const plotWidth = () => canvas.clientWidth - GUTTER;
  const xOf = (time) => GUTTER + ((time - from) / span) * plotWidth();
  const timeOf = (x) => from + ((x - GUTTER) / plotWidth()) * span;

  /** A row's height is a least one, and its share of the bytes. */
  function arrangeRows() {
    const room = canvas.parentElement.clientHeight - CURVE - AXIS - 2;
    const least = Math.min(LEAST_ROW, TALLEST / slots.length);
    const spare = Math.min(Math.max(room - least * slots.length, 200), 90 * slots.length);
    const total = sum(slots, (slot) => slot.bytes) || 1;
    let top = CURVE + AXIS;
    for (const slot of slots) {
      Object.assign(slot, { top, height: least + (spare * slot.bytes) / total });
      top += slot.height;
    }
    canvas.style.height = `${Math.ceil(top)}px`;
  }

  function paint() {
    arrangeRows();
    const paper = surface(canvas);
    const { context, width, height, color } = paper;
    context.font = FONTS.name;
    const label = (text, x, y, align) => {
      Object.assign(context, { fillStyle: color("faint"), textAlign: align, globalAlpha: 1 });
      context.fillText(text, x, y);
    };
    label("in use", 0, CURVE / 2, "left");
    label(bytes(peak), GUTTER - 10, 8, "right");
    label("kernel launch", 0, CURVE + 14, "left");
    slots.forEach((slot, index) => {
      if (slot.height < 11) return;
      label(slot.isScratch ? "scratch" : `slot ${index}`, 0, slot.top + slot.height / 2, "left");
      const isKnown = slot.bytes || slot.buffers.every((buffer) => buffer.bytes !== null);
      label(isKnown ? bytes(slot.bytes) : "?", GUTTER - 10, slot.top + slot.height / 2, "right");
    });
    context.rect(GUTTER, 0, width, height);
    context.clip();
    const rough = Math.max((span * 70) / plotWidth(), 1);
    const tick = [1, 2, 5, 10].map((x) => x * 10 ** Math.floor(Math.log10(rough))).find((x) => x >= rough);
    for (let time = Math.ceil(from / tick) * tick; time < from + span; time += tick) {
      label(String(time), xOf(time) + 3, CURVE + 14, "left");
      context.fillRect(xOf(time), CURVE, 1, 18);
    }
    context.fillStyle = color("accent");
    context.globalAlpha = 0.45;
    context.beginPath();
    context.moveTo(xOf(0), CURVE);
    inUse.forEach((used, time) => {
      for (const x of [time, time + 1]) context.lineTo(xOf(x), CURVE - (used / (peak || 1)) * (CURVE - 8));
    });
    context.fill();
    for (const slot of slots) paintSlot(paper, slot);
    for (const { name, start, end } of regions) {
      Object.assign(context, { fillStyle: color("control"), globalAlpha: 0.09 });
      context.fillRect(xOf(start), 0, xOf(end) - xOf(start), height);
      if (xOf(end) - xOf(start) > 44) label(name, xOf(start) + 4, CURVE + 27, "left");
    }
  }

  function paintSlot({ context, width, color }, slot) {
    Object.assign(context, { fillStyle: color("line"), globalAlpha: 0.45, textAlign: "left" });
    context.fillRect(GUTTER, slot.top + 1, width, slot.height - 2);
    for (const buffer of slot.buffers) {
      const box = data.launches[buffer.writer]?.box;
      const isChosen = box && box === state.box;
      const isDimmed = !isChosen && (state.box || (state.query && !matches(box?.text ?? "")));
      const x = xOf(buffer.start);
      const w = Math.max(xOf(buffer.end) - x - 1, 1);
      const h = Math.max((slot.height - 2) * ((buffer.bytes ?? slot.bytes) / slot.bytes || 1), 2);
      const y = slot.top + slot.height - 1 - h;
      context.globalAlpha = isDimmed ? 0.3 : 0.9;
      context.fillStyle = context.strokeStyle = color(slot.isScratch || !box ? "view" : box.kind);
      context[buffer.bytes === null ? "strokeRect" : "fillRect"](x, y, w, h);
      if (h < 13 || context.measureText(buffer.type).width > w - 8) continue;
      context.fillStyle = color(buffer.bytes === null ? "text" : "panel");
      context.fillText(buffer.type, x + 4, y + h / 2);
    }
  }

  function bufferAt({ offsetX, offsetY }) {
    const slot = slots.find(({ top, height }) => offsetY >= top && offsetY < top + height);
    const time = offsetX < GUTTER ? -1 : timeOf(offsetX);
    return slot?.buffers.find(({ start, end }) => time >= start && time < end);
  }

  function show(newFrom, newSpan) {
    span = newSpan;
    from = Math.min(Math.max(newFrom, 0), length - span);
    paint();
  }

  function zoom(factor, about = from + span / 2) {
    const newSpan = Math.min(Math.max(span / factor, 4), length);
    show(about - ((about - from) * newSpan) / span, newSpan);
  }

  onPointer(canvas, {
    drag: (dx) => show(from - (dx / plotWidth()) * span, span),
    click: (event) => choose({ box: data.launches[bufferAt(event)?.writer]?.box ?? null }),
    hover(event) {
      const [buffer, time] = [bufferAt(event), Math.floor(timeOf(event.offsetX))];
      const launch = data.launches[buffer ? buffer.writer : time];
      if (!launch || (!buffer && event.offsetY > CURVE)) return null;
      const headline = buffer ? `${buffer.type}, ${bytes(buffer.bytes)}` : `${bytes(inUse[time])} in use`;
      const when = buffer ? `launches ${buffer.start} to ${buffer.end - 1}` : `launch ${time}`;
      return [headline, `${launch.name}, ${when}`, head(launch.from, 200)];
    },
  });
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2, timeOf(event.offsetX));
  };

  return { section: byId("memory-view"), paint, zoom, fit: () => show(0, length) };
})();
