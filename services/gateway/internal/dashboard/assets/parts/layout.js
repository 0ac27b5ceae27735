// Where a graph's nodes and edges go: left to right if there is room, and otherwise down the page.

import { sum } from '../lib/format.js';

const HEIGHTS = { model: 98, combine: 52, inputs: 60, outputs: 60, passage: 4 };
const STEP_WIDTH = { least: 168, most: 204 };
const SMALL_WIDTH = { least: 76, most: 116 };
const COLUMN_GAP = { least: 24, most: 72 };
const ROW_GAP = 16;
const RAIL_SPACING = 9;

/** Returns the height, a box {node, x, y, width, height} for each node, and edges {from, to, conditional, path}. */
export function layOut(nodes, width) {
  return across(nodes, width) ?? down(nodes, width);
}

function edgesOf(nodes, path) {
  return nodes.flatMap((to) => to.sources.map(({ from, conditional }) => ({ from, to, conditional, path: path(from, to) })));
}

function across(nodes, width) {
  const columns = Array.from({ length: nodes.at(-1).rank + 1 }, () => []);
  // A node's trail is its box, and a passage in each column that its edges cross, which keeps them clear of other nodes.
  const trails = new Map(nodes.map((node) => [node, [{ node, height: HEIGHTS[node.kind] }]]));
  for (const node of nodes) {
    const [box] = trails.get(node);
    box.feeds = node.sources.map(({ from }) => {
      const trail = trails.get(from);
      while (from.rank + trail.length < node.rank) {
        const passage = { height: HEIGHTS.passage, feeds: [trail.at(-1)] };
        columns[from.rank + trail.length].push(passage);
        trail.push(passage);
      }
      return trail[node.rank - from.rank - 1];
    });
    columns[node.rank].push(box);
  }
  if (!spread(columns, width)) return null;
  const height = stack(columns);
  return {
    height,
    boxes: nodes.map((node) => trails.get(node)[0]),
    edges: edgesOf(nodes, (from, to) => curve([...trails.get(from).slice(0, to.rank - from.rank), trails.get(to)[0]])),
  };
}

// Gives the boxes their x and width, unless they do not fit.
function spread(columns, width) {
  const ranges = columns.map((column) => (column.some(({ node }) => node?.kind === 'model') ? STEP_WIDTH : SMALL_WIDTH));
  const total = (end) => sum(ranges, (range) => range[end]) + COLUMN_GAP[end] * (columns.length - 1);
  if (total('least') > width) return false;
  const ease = Math.min((width - total('least')) / (total('most') - total('least')), 1);
  const size = ({ least, most }) => Math.floor(least + (most - least) * ease);
  let x = Math.floor(Math.max(width - total('most'), 0) / 2);
  columns.forEach((column, index) => {
    for (const box of column) Object.assign(box, { x, width: size(ranges[index]) });
    x += size(ranges[index]) + size(COLUMN_GAP);
  });
  return true;
}

const middle = (box) => box.y + box.height / 2;

// Gives the boxes their y, each near those that feed it, and returns the height of all.
function stack(columns) {
  for (const column of columns) {
    const pull = (box) => sum(box.feeds, middle) / (box.feeds.length || 1);
    column.sort((a, b) => pull(a) - pull(b));
    let y = 0;
    for (const box of column) {
      box.y = y;
      y += box.height + ROW_GAP;
    }
    const solid = column.filter(({ node }) => node);
    const shift = Math.round(sum(solid, middle) / (solid.length || 1));
    for (const box of column) box.y -= shift;
  }
  const boxes = columns.flat();
  const top = Math.min(...boxes.map(({ y }) => y));
  for (const box of boxes) box.y -= top;
  return Math.max(...boxes.map(({ y, height }) => y + height));
}

function curve(boxes) {
  return boxes.map((box, index) => {
    if (index === 0) return `M${box.x + box.width},${middle(box)}`;
    const before = boxes[index - 1];
    const bend = (before.x + before.width + box.x) / 2;
    return `C${bend},${middle(before)} ${bend},${middle(box)} ${box.x},${middle(box)}${box.node ? '' : `h${box.width}`}`;
  }).join('');
}

// One node a row. Each source has a rail on the left, which is used again once its last reader is passed.
function down(nodes, width) {
  const railEnds = [];
  const rails = new Map(nodes.map((node, index) => {
    const free = railEnds.findIndex((end) => end <= index);
    const rail = free < 0 ? railEnds.length : free;
    railEnds[rail] = nodes.findLastIndex(({ sources }) => sources.some(({ from }) => from === node));
    return [node, rail];
  }));
  const x = Math.min(railEnds.length * RAIL_SPACING + 14, width / 3);
  let y = 0;
  const boxes = new Map(nodes.map((node) => {
    const box = { node, x, y, width: width - x, height: HEIGHTS[node.kind] };
    y += box.height + ROW_GAP;
    return [node, box];
  }));
  const edges = edgesOf(nodes, (from, to) => {
    const rail = 1 + ((x - 14) * (railEnds.length - 1 - rails.get(from))) / railEnds.length;
    return `M${x},${middle(boxes.get(from)) + 10}H${rail + 8}q-8,0 -8,8V${middle(boxes.get(to)) - 18}q0,8 8,8H${x}`;
  });
  return { height: y - ROW_GAP, boxes: [...boxes.values()], edges };
}
