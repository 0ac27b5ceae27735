// A model's outputs: text, numbers, scores, JSON, pictures and other files.

import { areText, bytesOf, dataURL, isFile, mediaType, sizeOf, suffix, typeOf } from '../lib/bytes.js';
import { h } from '../lib/dom.js';
import { bytes } from '../lib/format.js';
import { saveButton } from './command.js';

const MOST_VALUES = 2000;
const MOST_CHARACTERS = 50_000;
const MOST_SCORES = 20;
/** How many files are shown at first, and how many more each time that is asked for. */
const FILES = { first: 12, more: 200 };

/** Whether an output of this size is more than is shown. */
export const overflows = ({ values = 0, characters }) => values > MOST_VALUES || characters > MOST_CHARACTERS;

/** A value as JSON on one line. Unlike JSON.stringify, it takes BigInts. */
export const spelled = (value) => JSON.stringify(value, (_, item) => (typeof item === 'bigint' ? JSON.rawJSON(String(item)) : item));

/** The type that a model declares for an output. A typed model's files say their own. */
export const declaredType = (model, name) => (model?.typed ? '' : mediaType(tensorOf(model, name)?.content_type));

const tensorOf = (model, name) => model?.outputs?.find((tensor) => tensor.name === name);

/**
 * Returns a function of an answer's outputs by name and of a model, which is like an entry of /api/models. It gives the
 * same view until either is replaced. The names of saved files begin with stem. A stream also gives its Gathering.
 */
export function outputsView(stem, draw) {
  const filesShown = new Map();
  let last = null;

  function one(name, value, model, stream) {
    const { datatype = '' } = tensorOf(model, name) ?? {};
    const most = filesShown.get(name) ?? FILES.first;
    const more = () => {
      filesShown.set(name, most + FILES.more);
      last = null;
      draw();
    };
    const output = {
      name, datatype, type: declaredType(model, name), typed: model?.typed, stem: `${stem}-${name}`, most, more,
      growing: stream?.ended === false, sources: stream?.sources.get(name),
    };
    return h('div.output', { key: name, 'data-output': name },
      h('p.tensor', h('strong', name), !output.typed && h('span.muted.mono', `${datatype} [${shapeOf(value).join(', ')}]`)),
      content(value, output));
  }

  return (values, model, stream) => {
    if (!last || last.values !== values || last.model !== model) {
      const shown = Object.entries(values ?? {}).map(([name, value]) => one(name, value, model, stream));
      last = { values, model, view: shown.length > 0 ? h('div.outputs', shown) : h('p.card-body.muted', 'No outputs.') };
    }
    return last.view;
  };
}

const isContainer = (value) => value !== null && typeof value === 'object';

/** The single values and files within a value. */
export const leaves = (value) => (isContainer(value) && !isFile(value) ? Object.values(value).flatMap(leaves) : [value]);

const shapeOf = (value) => (Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : []);

const asText = (value) => (Array.isArray(value) ? value.map(asText) : new TextDecoder().decode(bytesOf(value)));

function content(value, output) {
  const { typed, type } = output;
  const elements = [value].flat(Infinity);
  // An SVG arrives as text.
  if (elements.length > 0 && (type.startsWith('image/') || (typed && elements.every(isFile)))) return files(elements, output);
  // The text is only a reading of such bytes, so the files stay.
  if (!typed && elements.some(isFile)) return [areText(elements, type) && listing(asText(value), output), files(elements, output)];
  const documents = type && type !== 'text/plain' && files(elements, output);
  // A tensor of one element stands for it, but a typed model's list of one item is still a list.
  if (elements.length === 1 && !isContainer(typed ? value : elements[0])) {
    return [text(String(elements[0]), output), documents || (!typed && !type && typeof elements[0] === 'string' && exactBytes(elements, output))];
  }
  if (elements.length > 1 && areScores(value, elements, output.datatype)) return scores(elements);
  const all = elements.some(isContainer) ? leaves(value) : elements;
  const inside = all.filter(isFile);
  return [listing(value, output, all.length), inside.length > 0 ? files(inside, output) : documents];
}

function listing(value, output, values = leaves(value).length) {
  const listed = list(value, { left: MOST_VALUES, files: 0 }, '');
  const cut = listed.length > MOST_CHARACTERS ? `${exactly(MOST_CHARACTERS)} characters` : values > MOST_VALUES && exactly(MOST_VALUES);
  return [
    h('pre.value', { tabindex: 0 }, listed.slice(0, MOST_CHARACTERS)),
    cut && omission(output, `The first ${cut} of ${exactly(values)} values.`, 'json', () => spelled(value)),
  ];
}

function text(value, output) {
  return [
    h('p.value', { class: value.length <= 32 && 'single' }, value.slice(0, MOST_CHARACTERS)),
    value.length > MOST_CHARACTERS
      && omission(output, `The first ${exactly(MOST_CHARACTERS)} of ${exactly(value.length)} characters.`, suffix(output.type || 'text/plain'), () => value),
  ];
}

// Bytes without a type only look like text. A page hides control characters, and a stream may end within a character.
const exactBytes = (elements, { stem, growing, sources = elements }) =>
  !growing && h('p.exact', saveButton('Save the bytes', `${stem}.bin`, () => new Blob(sources.flat(Infinity).map(bytesOf))));

const exactly = (n) => n.toLocaleString('en');

const omission = ({ stem, growing }, note, ending, whole) =>
  h('p.omission', growing ? 'Only the beginning is shown. All can be saved when the stream ends.' : [note, saveButton('Save all', `${stem}.${ending}`, whole)]);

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
    h('span.score-bar', h('span', { style: { height: `${(score / best) * 100}%` } })), h('span.score', rounded(score)), h('span.muted', index))));
}

// Only 0 reads as 0, and only 1 as 1.
function rounded(score) {
  if (score >= 0.9995 && score < 1) return '>0.999';
  return score > 0 && score < 0.001 ? score.toExponential(0) : String(Number(score.toPrecision(score < 0.1 ? 2 : 3)));
}

function files(elements, output) {
  const { stem, most, more } = output;
  const left = elements.length - most;
  const numbered = (index) => (elements.length > 1 ? `-${String(index + 1).padStart(String(elements.length).length, '0')}` : '');
  return [
    h('div.files', elements.slice(0, most).map((element, index) => file(element, `${stem}${numbered(index)}`, output))),
    left > 0 && h('p.omission', `The first ${exactly(most)} of ${exactly(elements.length)} files.`,
      h('button.button.small', { type: 'button', onclick: more }, left > FILES.more ? `Show ${FILES.more} more` : 'Show all')),
  ];
}

// No script in an SVG can run: an img ignores them, the styles keep that img from being opened, and the link has no type to open.
function file(element, stem, output) {
  const type = typeOf(element, output.type);
  const fileName = `${stem}.${suffix(type)}`;
  return h('a.file', { href: dataURL(element, 'application/octet-stream'), download: fileName, title: [fileName, type].filter(Boolean).join(', ') },
    /^image\/(png|jpeg|gif|webp|bmp|avif|svg\+xml)$/.test(type) && h('img', { src: dataURL(element, type), alt: `Output ${output.name}` }),
    `Save ${fileName.slice(output.stem.length - output.name.length)}`, h('span.muted', bytes(sizeOf(element))));
}
