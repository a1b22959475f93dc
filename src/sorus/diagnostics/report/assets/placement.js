// The second half of a layered drawing: coordinates, by the method of Brandes and Köpf.

const RANK_GAP = 46;
const BOX_GAP = 26;
const LINE_GAP = 14;

/** Sets each item's centre `x`, its top `y`, and the `top` and `bottom` of its rank. */
function placeItems(ranks) {
  const items = ranks.flat();
  const drafts = ["above", "below"].flatMap((side) => [1, -1].map((way) => draft(ranks, side, way)));
  const extents = drafts.map((x) => extent(items, (item) => x.get(item)));
  const narrowest = extents.reduce((a, b) => (a.right - a.left <= b.right - b.left ? a : b));
  for (const item of items) {
    const places = drafts.map((x, index) => {
      const edge = index % 2 ? "right" : "left";
      return x.get(item) + narrowest[edge] - extents[index][edge];
    });
    places.sort((a, b) => a - b);
    item.x = (places[1] + places[2]) / 2;
  }
  const { left, right } = extent(items, (item) => item.x);
  let top = 0;
  for (const rank of ranks.filter((rank) => rank.length)) {
    const bottom = top + most(rank, (item) => item.height);
    for (const item of rank) {
      Object.assign(item, { x: item.x - left, y: (top + bottom - item.height) / 2, top, bottom });
    }
    top = bottom + RANK_GAP;
  }
  return { width: right - left, height: Math.max(top - RANK_GAP, 0) };
}

function extent(items, centreOf) {
  let [left, right] = items.length ? [Infinity, -Infinity] : [0, 0];
  for (const item of items) {
    left = Math.min(left, centreOf(item) - item.width / 2);
    right = Math.max(right, centreOf(item) + item.width / 2);
  }
  return { left, right };
}

/** Lines each item up with a middle neighbour on `side`, and packs the columns towards one end. */
function draft(ranks, side, way) {
  const rows = ranks.map((rank) => (way > 0 ? rank : [...rank].reverse()));
  if (side === "below") rows.reverse();
  const place = (item) => way * item.order;
  const columns = new Map();
  const columnOf = new Map();
  for (const row of rows) {
    // The middle of a long line stays straight, so nothing may line up across it.
    const straight = (item) => item.isBend && item[side].find((other) => other.isBend);
    const limits = [];
    row.reduceRight((limit, item, index) => {
      limits[index] = limit;
      return straight(item) ? place(straight(item)) : limit;
    }, Infinity);
    let taken = -Infinity;
    row.forEach((item, index) => {
      const near = [...item[side]].sort((a, b) => place(a) - place(b));
      const middle = near.slice((near.length - 1) >> 1, (near.length >> 1) + 1);
      const partner = (straight(item) ? [straight(item)] : middle).find(
        (other) => place(other) > taken && place(other) < limits[index],
      );
      if (partner) taken = place(partner);
      else columns.set(item, { x: 0, next: [], waiting: 0 });
      columnOf.set(item, partner ? columnOf.get(partner) : columns.get(item));
    });
    for (let index = 1; index < row.length; index++) {
      const [a, b] = [row[index - 1], row[index]];
      const gap = (a.width + b.width) / 2 + (a.isBend || b.isBend ? LINE_GAP : BOX_GAP);
      columnOf.get(a).next.push([columnOf.get(b), gap]);
      columnOf.get(b).waiting += 1;
    }
  }
  pack([...columns.values()]);
  return new Map([...columnOf].map(([item, column]) => [item, way * column.x]));
}

function pack(columns) {
  const ordered = columns.filter((column) => !column.waiting);
  for (const column of ordered) {
    for (const [next, gap] of column.next) {
      next.x = Math.max(next.x, column.x + gap);
      if (--next.waiting === 0) ordered.push(next);
    }
  }
  // A column with room to spare closes up to its neighbours.
  for (const column of ordered.reverse().filter((x) => x.next.length)) {
    column.x = column.next.reduce((least, [next, gap]) => Math.min(least, next.x - gap), Infinity);
  }
}
