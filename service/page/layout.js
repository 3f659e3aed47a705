// Lays boxes out in rows so that edges run downwards: rank, order within each row, then place.

const ROW_GAP = 30;
const COPY_GAP = 52;
const BOX_GAP = 24;
const SWEEPS = 8;

/** Gives each box (which has a width and a height) x and y, and each edge its `points`. */
export function layOut(boxes, edges) {
  const { ranks, upward } = rank(boxes, edges);
  const rows = [];
  const slotAt = (number, box) => {
    const slot = { box, number, width: box?.width ?? 0, above: [], below: [] };
    (rows[number] ??= []).push(slot);
    return slot;
  };
  const slots = new Map(boxes.map((box) => [box, slotAt(ranks.get(box), box)]));
  const gaps = [];
  // A long edge takes a slot in each row that it passes, so it goes round the boxes there.
  const chains = edges.map((edge) => {
    const [top, bottom] = (upward.has(edge) ? [edge.to, edge.from] : [edge.from, edge.to]).map(
      (x) => slots.get(x),
    );
    const chain = [top];
    for (let number = top.number + 1; number <= bottom.number; number++) {
      const slot = number === bottom.number ? bottom : slotAt(number);
      slot.above.push(chain.at(-1));
      chain.at(-1).below.push(slot);
      chain.push(slot);
    }
    if (edge.copies.size) gaps[top.number] = COPY_GAP;
    return chain;
  });
  order(rows);
  const width = place(rows);
  let height = 0;
  rows.forEach((row, number) => {
    height += number ? (gaps[number - 1] ?? ROW_GAP) : 0;
    const tallest = Math.max(...row.map((slot) => slot.box?.height ?? 0));
    for (const slot of row) {
      Object.assign(slot, { top: height, bottom: height + tallest });
      if (slot.box) Object.assign(slot.box, { x: slot.x - slot.width / 2, y: height });
    }
    height += tallest;
  });
  edges.forEach((edge, number) => {
    edge.points = route(chains[number]);
    if (upward.has(edge)) edge.points.reverse();
  });
  return { width, height };
}

/** Groups may read one another both ways; the edges that close such a loop run upward. */
function rank(boxes, edges) {
  const incoming = Map.groupBy(edges, (edge) => edge.to);
  const [ranks, upward, entered] = [new Map(), new Set(), new Set()];
  const visit = (box) => {
    entered.add(box);
    let lowest = 0;
    for (const edge of incoming.get(box) ?? []) {
      if (!entered.has(edge.from)) visit(edge.from);
      if (ranks.has(edge.from)) lowest = Math.max(lowest, ranks.get(edge.from) + 1);
      else upward.add(edge);
    }
    ranks.set(box, lowest);
  };
  for (const box of boxes.toReversed()) if (!entered.has(box)) visit(box);
  // A source sits just above its first reader.
  for (const [box, outgoing] of Map.groupBy(edges, (edge) => edge.from)) {
    if (!incoming.has(box))
      ranks.set(box, Math.min(...outgoing.map((edge) => ranks.get(edge.to))) - 1);
  }
  return { ranks, upward };
}

const mean = (slots, otherwise) =>
  slots.length ? slots.reduce((sum, slot) => sum + slot.x, 0) / slots.length : otherwise;

function sweep(rows, each) {
  for (let pass = 0; pass < SWEEPS; pass++) {
    const side = pass % 2 ? "below" : "above";
    for (const row of pass % 2 ? rows.toReversed() : rows) each(row, side, pass);
  }
}

function order(rows) {
  const number = (row) => row.forEach((slot, at) => (slot.x = at - row.length / 2));
  rows.forEach(number);
  sweep(rows, (row, side) => {
    for (const slot of row) slot.wish = mean(slot[side], slot.x);
    number(row.sort((a, b) => a.wish - b.wish));
  });
}

/** Each slot goes as near to its neighbours as its row allows. Returns the whole width. */
function place(rows) {
  const isThrough = (a, b) => !a.box === !b.box;
  sweep(rows, (row, side) => {
    const blocks = [];
    let offset = 0;
    row.forEach((slot, at) => {
      const left = row[at - 1];
      if (left) offset += (left.width + slot.width) / 2 + (left.box || slot.box ? BOX_GAP : 8);
      slot.offset = offset;
      // Boxes line up under boxes, and a long edge under itself, so both run straight.
      const alike = slot[side].filter((other) => isThrough(slot, other));
      const wish = mean(alike.length ? alike : slot[side], slot.x);
      const weight = slot[side].length ? (slot.box ? 1 : 0.001) : 0.01;
      let block = { count: 1, weight, sum: (wish - offset) * weight };
      while (blocks.length && blocks.at(-1).sum / blocks.at(-1).weight > block.sum / block.weight) {
        const last = blocks.pop();
        block = {
          count: last.count + block.count,
          weight: last.weight + block.weight,
          sum: last.sum + block.sum,
        };
      }
      blocks.push(block);
    });
    const starts = blocks.flatMap(({ count, weight, sum }) => new Array(count).fill(sum / weight));
    row.forEach((slot, at) => (slot.x = starts[at] + slot.offset));
  });
  const left = Math.min(...rows.map(([first]) => first.x - first.width / 2));
  for (const slot of rows.flat()) slot.x -= left;
  return Math.max(...rows.map((row) => row.at(-1).x + row.at(-1).width / 2));
}

/** Two points for each row: where the edge comes into it, and where it leaves. */
function route(chain) {
  return chain.flatMap((slot, at) => {
    if (!slot.box)
      return [
        [slot.x, slot.top],
        [slot.x, slot.bottom],
      ];
    const [others, next] = at ? [slot.above, chain[at - 1]] : [slot.below, chain[1]];
    const reach = Math.min(slot.width / 2 - 16, 48);
    const x =
      slot.x + (others.length > 1 ? Math.max(-reach, Math.min(reach, (next.x - slot.x) / 4)) : 0);
    return at
      ? [
          [x, slot.top],
          [x, slot.top],
        ]
      : [
          [x, slot.top + slot.box.height],
          [x, slot.bottom],
        ];
  });
}
