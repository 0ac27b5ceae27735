// Lines over the last minutes.

import { h } from '../lib/dom.js';
import { clock } from '../lib/format.js';
import { HISTORY_SECONDS } from '../lib/mesh.js';

const HEIGHT = 100;
const LONGEST_STEP_SECONDS = 10;

/**
 * lines have the key of a figure, a label and a tone. One that is `sparse` is not drawn where it is 0.
 * pointed is the number of seconds back that the pointer is at, or null, and point() changes it.
 */
export function chart({ title, lines, format, ceiling }, history, pointed, point) {
  const top = ceiling ?? roundUp(peak(history, lines));
  const shown = pointed === null ? history.points.at(-1) : history.points.find(({ time }) => Math.abs(history.end - pointed - time) <= 1.5);
  const follow = ({ clientX, currentTarget }) => {
    const { right, width } = currentTarget.getBoundingClientRect();
    point(((right - clientX) / width) * HISTORY_SECONDS);
  };
  return h('figure.card.chart',
    h('figcaption', h('h2', title), h('span.legend', lines.map(({ key, label, tone }) =>
      h('span', { class: tone }, label, h('strong', format(shown?.[key])))))),
    h('div.plot', { onpointermove: follow, onpointerleave: () => point(null) },
      h('span.plot-top', format(top)),
      drawing(history, lines, top),
      pointed !== null && h('span.cursor', { style: { right: `${(pointed / HISTORY_SECONDS) * 100}%` } })),
    h('div.axis', h('span', `${HISTORY_SECONDS / 60} min ago`), h('span', pointed === null ? 'now' : clock((history.end - pointed) * 1000))));
}

export function sparkline(history, key) {
  const lines = [{ key, tone: 'active' }];
  return h('span.sparkline', drawing(history, lines, peak(history, lines) || 1));
}

const peak = ({ points }, lines) => Math.max(0, ...lines.flatMap(({ key }) => points.map((point) => point[key])));

function roundUp(value) {
  if (value === 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10, 20].find((factor) => factor * unit > value);
}

function drawing(history, lines, top) {
  return h('svg', { viewBox: `0 0 ${HISTORY_SECONDS} ${HEIGHT}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' }, lines.map(({ key, tone, sparse }, index) => {
    const parts = stretches(history, key, top, sparse);
    return h('g', { class: tone },
      index === 0 && h('path.area', { d: parts.map((part) => `M${part[0][0]},${HEIGHT}L${part.join(' ')}V${HEIGHT}z`).join('') }),
      h('path.line', { d: parts.map((part) => `M${part.join(' ')}h0`).join('') }));
  }));
}

// A line breaks where there are no readings, rather than inventing them.
function stretches({ points, end }, key, top, sparse) {
  const parts = [];
  let previous = -Infinity;
  for (const { time, [key]: value } of points) {
    if (sparse && !value) continue;
    if (time - previous > LONGEST_STEP_SECONDS) parts.push([]);
    parts.at(-1).push([Math.max(HISTORY_SECONDS - (end - time), 0), (HEIGHT * (1 - Math.min(value / top, 1))).toFixed(1)]);
    previous = time;
  }
  return parts;
}
