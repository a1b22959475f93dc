// The first half of a layered drawing: a rank for each item, and an order within each rank.

/** A longer edge is drawn as two stubs. Nobody could follow it, and it would widen the drawing. */
const LONGEST_EDGE = 48;
const ORDERING_SWEEPS = 4;

/**
 * `items` are in topological order. A net is `{source, targets}`: one value with all its readers,
 * which share one line for as far as they can. Returns the ranks, with an item for each bend.
 */
function rankItems(items, nets) {
  for (const item of items) Object.assign(item, { rank: 0, above: [], below: [], nets: [], reads: 0 });
  for (const net of nets) {
    net.source.nets.push(net);
    for (const target of net.targets) target.reads += 1;
  }
  const readersOf = (item) => item.nets.flatMap((net) => net.targets);
  for (const item of items) {
    for (const reader of readersOf(item)) reader.rank = Math.max(reader.rank, item.rank + 1);
  }
  const last = most(items, (item) => item.rank);
  for (const item of items) if (item.isLast) item.rank = last;
  // Side branches move down to their first reader, unless that would stretch more than it saves.
  for (const item of [...items].reverse()) {
    const readers = readersOf(item);
    if (readers.length && item.reads <= item.nets.length) {
      item.rank = readers.reduce((least, reader) => Math.min(least, reader.rank), Infinity) - 1;
    }
  }
  const ranks = Array.from({ length: last + 1 }, () => []);
  const bends = addBends(nets);
  fillDepthFirst(ranks, [...items, ...bends]);
  reduceCrossings(ranks);
  return ranks;
}

function addBends(nets) {
  const join = (upper, lower) => upper.below.push(lower) && lower.above.push(upper);
  const bends = [];
  for (const net of nets) {
    const spans = net.targets.map((target) => target.rank - net.source.rank);
    const longest = most(spans, (span) => (span > LONGEST_EDGE ? 0 : span));
    net.path = [net.source];
    for (let step = 1; step < longest; step++) {
      const rank = net.source.rank + step;
      const bend = { isBend: true, rank, width: 0, height: 0, above: [], below: [] };
      join(net.path.at(-1), bend);
      net.path.push(bend);
      bends.push(bend);
    }
    for (const target of net.targets) {
      const last = net.path[target.rank - net.source.rank - 1];
      if (last) join(last, target);
    }
  }
  return bends;
}

/** This keeps each branch together, which is a good start for the sweeps. */
function fillDepthFirst(ranks, items) {
  const seen = new Set();
  const pending = items.filter((item) => !item.above.length).sort((a, b) => a.rank - b.rank).reverse();
  while (pending.length) {
    const item = pending.pop();
    if (seen.has(item)) continue;
    seen.add(item);
    item.order = ranks[item.rank].push(item) - 1;
    for (const lower of [...item.below].reverse()) pending.push(lower);
  }
}

/** Each item moves to the mean place of its neighbours in the rank before. */
function reduceCrossings(ranks) {
  for (let sweep = 0; sweep <= ORDERING_SWEEPS; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const rank of sweep % 2 ? [...ranks].reverse() : ranks) {
      const movable = rank.filter((item) => item[side].length);
      const places = movable.map((item) => item.order);
      for (const item of movable) item.mean = sum(item[side], (x) => x.order) / item[side].length;
      movable.sort((a, b) => a.mean - b.mean);
      movable.forEach((item, index) => {
        item.order = places[index];
        rank[item.order] = item;
      });
    }
  }
}
