// A pasted table as a tensor. Each line stays a row, and whatever could be read in two ways is refused.

import { Ambiguity, literals, place, quoted } from './numbers.js';

const LARGEST_EXAMPLE = 4096;
/** A cell in quotes, or else the text up to the next delimiter. The empty delimiter makes each line one cell. */
const CELL = {
  '\t': /(?:^|\t)(?: *"([^"]*)" *(?=\t|$)|([^\t]*))/g,
  ';': /(?:^|;)(?: *"([^"]*)" *(?=;|$)|([^;]*))/g,
  ',': /(?:^|,)(?: *"([^"]*)" *(?=,|$)|([^,]*))/g,
  ' ': /"([^"]*)"(?= |$)|([^ ]+)/g,
  '': /^ *"([^"]*)" *$|^(.+)$/g,
};

/** The JSON for a tensor. text is JSON already, or rows of numbers. It throws if that is not so. */
export function tensorJSON(text, tensor) {
  if (text.trim().startsWith('[')) return checked(text.trim());
  const lines = text.split(/\r\n|\r|\n/);
  const readings = delimiters(text).map((delimiter) => read(lines, delimiter, tensor));
  const possible = readings.filter(({ error }) => !error || error instanceof Ambiguity);
  const [{ json, error, rows }, ...rivals] = possible.length > 0 ? possible : [closest(readings)];
  const rival = rivals.find((reading) => reading.error || reading.json !== json);
  if (rival) throw rivalry(rows, rival.rows);
  if (error) throw headerError(rows) ?? error;
  return json;
}

// A header also throws out the count of cells or rows, and that is not what to mend. Leaving it out unasked would hide the order of the columns.
function headerError([first, second]) {
  const isName = ({ text }) => /^\p{L}/u.test(text) && !/^(nan|inf|infinity|true|false|yes|no)$/i.test(text);
  const name = first?.cells.find(isName);
  return name && second && !second.cells.some(isName) && first.cells.every((cell) => !/^[-+.]?\d/.test(cell.text))
    ? new Error(`${place(name)}: ${quoted(name.text)} is not a number. If row ${first.row} is a header, leave it out.`)
    : null;
}

/** One row of zeros, or null if that would be unwieldy. */
export function zeros({ shape, datatype }) {
  const sizes = (shape ?? []).map(Math.abs);
  return product(sizes) > LARGEST_EXAMPLE ? null : nest(Array(product(sizes)).fill(datatype === 'BOOL' ? 'false' : '0'), sizes);
}

function checked(text) {
  try {
    JSON.parse(text.replace(/-?Infinity|NaN/g, '0'));
  } catch (error) {
    throw new Error(`This is not valid JSON: ${error.message}`);
  }
  return text;
}

// Tabs, semicolons and a comma before a space can only separate cells. Other commas and spaces may also be part of a number, so each way is tried.
function delimiters(text) {
  const certain = [';', '\t', ', '].find((mark) => text.includes(mark));
  return certain ? [certain[0]] : [...[',', ' '].filter((delimiter) => text.includes(delimiter)), ''];
}

function read(lines, delimiter, tensor) {
  const rows = cut(lines, delimiter);
  try {
    const shape = shapeOf(rows, tensor);
    const json = nest(literals(rows.flatMap(({ cells }) => cells), tensor.datatype, delimiter), shape);
    checkGaps(rows, tensor);
    if (delimiter === ',') checkThousands(rows, lines);
    return { rows, json };
  } catch (error) {
    return { rows, error };
  }
}

// A spreadsheet copies an empty cell of a single column as a line with nothing on it.
function checkGaps(rows, tensor) {
  const gap = rows.findIndex(({ row }, index) => row !== index + 1);
  if (gap >= 0 && rows[0].cells.length === 1) throw new Ambiguity(isEmpty({ row: gap + 1, column: 1 }, tensor));
}

// 35,000 is not 35 and 0, even where two cells would fit.
function checkThousands(rows, lines) {
  const split = rows.find(({ row }) => /^-?[1-9]\d{0,2}(,\d{3})*,0\d\d(,\d{3})*(\.\d+)?$/.test(lines[row - 1].trim()));
  if (split) throw oneOrSeveral({ row: split.row, column: 1, text: lines[split.row - 1].trim() });
}

const isEmpty = (cell, { datatype }) => `${place(cell)} is empty.${datatype.includes('FP') ? ' Write NaN to send that.' : ''}`;

// Of readings that all fail, the error shown is that of the one which leaves the fewest cells with a delimiter in them.
function closest(readings) {
  const share = ({ rows }) => {
    const cells = rows.flatMap((row) => row.cells).filter(({ text }) => text);
    return cells.filter(({ text }) => !/ |,.*,|,$/.test(text)).length / cells.length;
  };
  return readings.reduce((best, reading) => (share(reading) > share(best) ? reading : best));
}

function rivalry(rows, otherRows) {
  const index = Math.max(rows.findIndex(({ cells }, i) => cells.length !== otherRows[i]?.cells.length), 0);
  const [few, many] = [rows[index].cells, otherRows[index].cells].sort((a, b) => a.length - b.length);
  return oneOrSeveral(few.find(({ text }, i) => text !== many[i].text) ?? few[0]);
}

function oneOrSeveral(cell) {
  return new Ambiguity(`${place(cell)}: ${quoted(cell.text)} could be one number or several. `
    + 'Put a comma and a space between numbers, and write them with decimal points and nothing between thousands.');
}

// Rows are numbered by their lines. Empty rows and columns at the end are left out, as are lines with nothing on them.
function cut(lines, delimiter) {
  const rows = lines.map((line, index) => {
    // The space keeps a first cell that is empty from being an empty match, after which the search would skip the delimiter.
    const texts = [...` ${line}`.matchAll(CELL[delimiter])].map(([, inQuotes, plain]) => (inQuotes ?? plain).trim());
    return { row: index + 1, cells: (texts.length > 0 ? texts : ['']).map((text, column) => ({ row: index + 1, column: column + 1, text })) };
  });
  const filled = ({ cells }) => cells.findLastIndex(({ text }) => text) + 1;
  const width = rows.reduce((most, row) => Math.max(most, filled(row)), 1);
  return rows.slice(0, rows.findLastIndex(filled) + 1)
    .filter(({ row, cells }) => cells.length > 1 || lines[row - 1].trim())
    .map(({ row, cells }) => ({ row, cells: cells.slice(0, width) }));
}

// The shape that the rows fill. It throws at the first row that does not fit, or cell that is empty.
function shapeOf(rows, tensor) {
  const signature = tensor.shape ?? [];
  const open = tensor.any_rank || signature.filter((size) => size < 0).length > 1;
  const shapeFor = (width) => (open ? [...(rows.length > 1 ? [rows.length] : []), width] : fit(signature, rows.length, width));
  // The others are measured against the first row that could be right.
  const model = rows.find(({ cells }) => cells.at(-1).text && shapeFor(cells.length));
  if (rows.length === 0) throw new Error('Enter some numbers.');
  for (const { row, cells } of rows) {
    const width = model?.cells.length ?? cells.length;
    const empty = cells.slice(0, width).find(({ text }) => !text);
    if (empty) throw new Error(isEmpty(empty, tensor));
    const count = cells.findLastIndex(({ text }) => text) + 1;
    if (!model) throw new Error(misfit(signature, rows.length, row, count));
    if (count !== width) throw new Error(`Row ${row} has ${counted(count, 'cell')}, but row ${model.row} has ${width}.`);
  }
  return shapeFor(model.cells.length);
}

// The cells of a row fill the last dimensions, and the rows the others, so an 8 by 8 grid fits [-1, 1, 8, 8] as a row of 64 does.
// One row is never cut into several, and a column never becomes a row, unless the tensor is a plain list.
function fit(signature, height, width) {
  const whole = signature.length < 2 || !signature.includes(-1);
  const splits = signature.map((_, index) => index).slice(1).concat(whole ? [0] : [], signature.length === 1 ? [1] : []);
  for (const split of splits) {
    const [outer, inner] = [fill(signature.slice(0, split), height), fill(signature.slice(split), width)];
    if (outer && inner) return [...outer, ...inner];
  }
  return null;
}

// The sizes that hold exactly this many elements, or null. At most one of them is free.
function fill(sizes, elements) {
  const fixed = product(sizes.map(Math.abs));
  const fits = sizes.includes(-1) ? elements % fixed === 0 : elements === fixed;
  return fits ? sizes.map((size) => (size < 0 ? elements / fixed : size)) : null;
}

function misfit(signature, height, row, width) {
  const amount = (sizes, noun) => `${sizes.includes(-1) ? 'a multiple of ' : ''}${counted(product(sizes.map(Math.abs)), noun)}`;
  const [shape, inner] = [`shape [${signature.join(', ')}]`, signature.slice(1)];
  if (signature.length < 2) {
    const takes = signature[0] < 0 ? 'one row or one column' : amount(signature, 'value');
    return `Row ${row} has ${counted(width, 'cell')} and the table ${counted(height, 'row')}, but ${shape} takes ${takes}.`;
  }
  if (fill(inner, width)) return `The table has ${counted(height, 'row')}, but ${shape} takes ${signature[0]}.`;
  return `Row ${row} has ${counted(width, 'cell')}, but ${shape} takes ${amount(inner, 'cell')} in a row.`;
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`;

const product = (sizes) => sizes.reduce((a, b) => a * b, 1);

function nest(elements, [size, ...inner]) {
  if (size === undefined) return elements[0];
  const step = product(inner);
  return `[${Array.from({ length: size }, (_, i) => nest(elements.slice(i * step, (i + 1) * step), inner)).join(', ')}]`;
}
