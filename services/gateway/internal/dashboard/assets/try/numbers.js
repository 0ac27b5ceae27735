// Numbers as people paste them. They stay text throughout, so that a 64-bit integer arrives exactly.

const NUMBER = /^([+-]?)0*(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i;
const WORDS = new Map([['true', 'true'], ['false', 'false'], ['nan', 'NaN'], ['inf', 'Infinity'], ['-inf', '-Infinity'], ['infinity', 'Infinity'], ['-infinity', '-Infinity']]);
const LARGEST_EXAMPLE = 4096;

/** The JSON for a tensor. text is JSON already, or rows of numbers. It throws if that is not so. */
export function numbersJSON(text, tensor) {
  if (text.trim().startsWith('[')) return checked(text.trim());
  const rows = text.split(/[\r\n]+/).map(cells).filter((row) => row.length > 0).map((row) => row.map((cell) => literal(cell, tensor)));
  const flat = rows.flat();
  const shape = tensor.any_rank ? null : fit(tensor.shape ?? [], flat.length);
  if (shape) return nest(flat, shape);
  return rows.length > 1 ? `[${rows.map((row) => `[${row.join(', ')}]`).join(', ')}]` : `[${flat.join(', ')}]`;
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

// Where semicolons or tabs separate the cells, a comma within one is a decimal comma.
function cells(line) {
  const parts = /[;\t]/.test(line) ? line.replace(/(\d),(\d)/g, '$1.$2').split(/[\s;,]+/) : line.split(/[\s,]+/);
  return parts.filter(Boolean);
}

function literal(cell, { datatype }) {
  if (datatype === 'BOOL' && /^[01]$/.test(cell)) return String(cell === '1');
  if (WORDS.has(cell.toLowerCase())) return WORDS.get(cell.toLowerCase());
  const match = cell.replace('−', '-').match(NUMBER);
  if (!match || !/^[^e]*\d/i.test(cell)) throw new Error(`“${cell.slice(0, 40)}” is not ${datatype === 'BOOL' ? 'true or false' : 'a number'}.`);
  const [, sign, whole, fraction, exponent = ''] = match;
  return `${sign === '-' ? '-' : ''}${whole || 0}${fraction ? `.${fraction}` : ''}${exponent}`;
}

const product = (sizes) => sizes.reduce((a, b) => a * b, 1);

// The shape that this many elements fill, or null if the signature leaves that open.
function fit(shape, elements) {
  const free = shape.filter((size) => size < 0).length;
  if (free > 1) return null;
  const fixed = product(shape.map(Math.abs));
  if (free === 1 ? elements % fixed !== 0 : elements !== fixed) {
    throw new Error(`Shape [${shape.join(', ')}] takes ${free === 1 ? 'a multiple of ' : ''}${fixed} values, not ${elements}.`);
  }
  return shape.map((size) => (size < 0 ? elements / fixed : size));
}

function nest(elements, [size, ...inner]) {
  if (size === undefined) return elements[0];
  const step = product(inner);
  return `[${Array.from({ length: size }, (_, i) => nest(elements.slice(i * step, (i + 1) * step), inner)).join(', ')}]`;
}
