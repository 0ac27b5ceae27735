// A model's outputs: text, numbers, scores, JSON, pictures and other files.

import { h } from '../lib/dom.js';
import { bytes, count } from '../lib/format.js';

const MOST_VALUES = 2000;
const MOST_CHARACTERS = 50_000;
const MOST_FILES = 12;
const MOST_SCORES = 20;
/** How the base64 of PNG, JPEG, GIF and WebP files begins. No other type is shown as a picture. */
const PICTURES = [[/^iVBORw0KGgo/, 'png'], [/^\/9j\//, 'jpeg'], [/^R0lGOD/, 'gif'], [/^UklGR.{7}RUJQ/, 'webp']];

/** values are an answer's outputs by name, and model is like an entry of /api/models. */
export function outputs(values, model) {
  const entries = Object.entries(values ?? {});
  if (entries.length === 0) return h('p.card-body.muted', 'No outputs.');
  return h('div.outputs', entries.map(([name, value]) => {
    const datatype = model?.outputs?.find((tensor) => tensor.name === name)?.datatype ?? '';
    return h('div.output', { key: name, 'data-output': name },
      h('p.tensor', h('strong', name), !model?.typed && h('span.muted.mono', `${datatype} [${shapeOf(value).join(', ')}]`)),
      content(name, value, datatype, model?.typed));
  }));
}

/** A value as JSON on one line. Unlike JSON.stringify, it takes BigInts. */
export const spelled = (value) => JSON.stringify(value, (_, item) => (typeof item === 'bigint' ? JSON.rawJSON(String(item)) : item));

const isContainer = (value) => value !== null && typeof value === 'object';

const isFile = (value) => typeof value?.b64 === 'string' && Object.keys(value).every((key) => key === 'b64' || key === 'content_type');

const leaves = (value) => (isContainer(value) && !isFile(value) ? Object.values(value).flatMap(leaves) : [value]);

const shapeOf = (value) => (Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : []);

function content(name, value, datatype, typed) {
  const elements = [value].flat(Infinity);
  if (elements.length > 0 && (typed ? elements.every(isFile) : elements.some(isFile))) return files(name, elements);
  // A tensor of one element stands for it, but a typed model's list of one item is still a list.
  if (elements.length === 1 && !isContainer(typed ? value : elements[0])) return text(String(elements[0]));
  if (elements.length > 1 && areScores(value, elements, datatype)) return scores(elements);
  const all = elements.some(isContainer) ? leaves(value) : elements;
  const inside = all.filter(isFile);
  return [
    h('pre.value', { tabindex: 0 }, list(value, { left: MOST_VALUES, files: 0 }, '').slice(0, MOST_CHARACTERS)),
    omitted(all.length, MOST_VALUES, 'values'), inside.length > 0 && files(name, inside),
  ];
}

const files = (name, elements) =>
  [h('div.files', elements.slice(0, MOST_FILES).map((element) => file(name, element))), omitted(elements.length, MOST_FILES, 'files')];

function text(value) {
  return [h('p.value', { class: value.length <= 32 && 'single' }, value.slice(0, MOST_CHARACTERS)), omitted(value.length, MOST_CHARACTERS, 'characters')];
}

const omitted = (total, most, noun) => total > most && h('p.muted', `The first ${count(most)} of ${count(total)} ${noun}.`);

// One row or record a line. Files are numbered in the order in which they are shown.
function list(value, budget, indent) {
  if (!isContainer(value) || isFile(value)) {
    budget.left--;
    return isFile(value) ? `<file ${++budget.files}>` : spelled(value);
  }
  const isArray = Array.isArray(value);
  const items = [];
  for (const [key, item] of isArray ? value.entries() : Object.entries(value)) {
    const spent = budget.left <= 0;
    items.push(spent ? '…' : `${isArray ? '' : `${spelled(key)}: `}${list(item, budget, `${indent} `)}`);
    if (spent) break;
  }
  return isArray ? `[${items.join(isContainer(value[0]) ? `,\n${indent} ` : ', ')}]` : `{${items.join(', ')}}`;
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
  if (!isFile(element)) return text(String(element));
  const [, type] = PICTURES.find(([start]) => start.test(element.b64)) ?? [];
  const href = `data:${type ? `image/${type}` : 'application/octet-stream'};base64,${element.b64}`;
  const size = Math.floor((element.b64.replace(/=+$/, '').length * 3) / 4);
  return h('a.file', { href, download: `${name}.${type ?? suffix(element.content_type)}` }, type && h('img', { src: href, alt: `Output ${name}` }), `Save ${bytes(size)}`,
    element.content_type && h('span.muted', String(element.content_type)));
}

function suffix(contentType) {
  const [, subtype] = /^\w+\/(?:x-)?([a-z\d]{2,5})(?:;|$)/.exec(contentType) ?? [];
  return contentType === 'audio/mpeg' ? 'mp3' : subtype?.replace('plain', 'txt') ?? 'bin';
}
