// A model's outputs: text, numbers, scores and pictures.

import { h } from '../lib/dom.js';
import { bytes, count } from '../lib/format.js';

const MOST_VALUES = 2000;
const MOST_CHARACTERS = 50_000;
const MOST_FILES = 12;
const MOST_SCORES = 20;
/** How the base64 of PNG, JPEG, GIF and WebP files begins. No other type is shown as a picture. */
const PICTURES = [[/^iVBORw0KGgo/, 'png'], [/^\/9j\//, 'jpeg'], [/^R0lGOD/, 'gif'], [/^UklGR.{7}RUJQ/, 'webp']];

/** values are an answer's outputs by name, and signature describes them. */
export function outputs(values, signature = []) {
  const entries = Object.entries(values ?? {});
  if (entries.length === 0) return h('p.card-body.muted', 'No outputs.');
  return h('div.outputs', entries.map(([name, value]) => {
    const datatype = signature.find((tensor) => tensor.name === name)?.datatype ?? '';
    return h('div.output', { key: name, 'data-output': name },
      h('p.tensor', h('strong', name), h('span.muted.mono', `${datatype} [${shapeOf(value).join(', ')}]`)), content(name, value, datatype));
  }));
}

const shapeOf = (value) => (Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : []);

function content(name, value, datatype) {
  const elements = [value].flat(Infinity);
  if (elements.some((element) => element?.b64 !== undefined)) {
    return [h('div.files', elements.slice(0, MOST_FILES).map((element) => file(name, element))), omitted(elements.length, MOST_FILES, 'files')];
  }
  if (elements.length === 1) return text(String(elements[0] ?? 'null'));
  if (areScores(value, elements, datatype)) return scores(elements);
  return [h('pre.value', { tabindex: 0 }, list(value, { left: MOST_VALUES }, '').slice(0, MOST_CHARACTERS)), omitted(elements.length, MOST_VALUES, 'values')];
}

function text(value) {
  return [h('p.value', { class: value.length <= 32 && 'single' }, value.slice(0, MOST_CHARACTERS)), omitted(value.length, MOST_CHARACTERS, 'characters')];
}

const omitted = (total, most, noun) => total > most && h('p.muted', `The first ${count(most)} of ${count(total)} ${noun}.`);

// One row a line.
function list(value, budget, indent) {
  if (!Array.isArray(value)) {
    budget.left--;
    return typeof value === 'string' ? JSON.stringify(value) : String(value);
  }
  const items = [];
  for (const item of value) {
    const spent = budget.left <= 0;
    items.push(spent ? '…' : list(item, budget, `${indent} `));
    if (spent) break;
  }
  return `[${items.join(Array.isArray(value[0]) ? `,\n${indent} ` : ', ')}]`;
}

// A single short row of shares that add up to 1.
function areScores(value, elements, datatype) {
  return /^(FP|BF)/.test(datatype) && elements.length <= MOST_SCORES && shapeOf(value).at(-1) === elements.length
    && elements.every((score) => typeof score === 'number' && score >= 0) && Math.abs(elements.reduce((a, b) => a + b, 0) - 1) < 0.01;
}

function scores(elements) {
  const best = Math.max(...elements);
  return h('ol.scores', elements.map((score, index) => h('li', { class: score === best && 'best', title: String(score) },
    h('span.score-bar', h('span', { style: { height: `${(score / best) * 100}%` } })), h('span', score.toFixed(2)), h('span.muted', index))));
}

function file(name, element) {
  if (element.b64 === undefined) return text(element);
  const [, type] = PICTURES.find(([start]) => start.test(element.b64)) ?? [];
  const href = `data:${type ? `image/${type}` : 'application/octet-stream'};base64,${element.b64}`;
  const size = Math.floor((element.b64.replace(/=+$/, '').length * 3) / 4);
  return h('a.file', { href, download: `${name}.${type ?? 'bin'}` }, type && h('img', { src: href, alt: `Output ${name}` }), `Save ${bytes(size)}`);
}
