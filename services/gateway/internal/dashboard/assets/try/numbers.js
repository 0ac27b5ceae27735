// What the cells of a table mean. These are the rules of `jetinfer batch`, and tests hold both to one list of cases.
// Numbers stay text throughout, so that a 64-bit integer arrives exactly.

const WORDS = new Map([['nan', 'NaN'], ['inf', 'Infinity'], ['infinity', 'Infinity'], ['-inf', '-Infinity'], ['-infinity', '-Infinity']]);
const BOOLEANS = new Map([['true', 'true'], ['1', 'true'], ['1.0', 'true'], ['yes', 'true'], ['false', 'false'], ['0', 'false'], ['0.0', 'false'], ['no', 'false']]);
const POINT = { name: 'point', pattern: pattern('.', ',') };
const COMMA = { name: 'comma', pattern: pattern(',', '.') };
/** The exponent from which a spreadsheet shows a whole number without its last digits. */
const SHORTENED_FROM = 11;

/** The cells can be read, but in more than one way. */
export class Ambiguity extends Error {}

/** Names a cell, which is {row, column, text}, at the start of a message. */
export const place = ({ row, column }) => `Row ${row}, cell ${column}`;

export const quoted = (text) => `“${text.slice(0, 40)}”`;

/** The JSON of each cell. delimiter is what stood between them. It throws at the first cell that is unusable. */
export function literals(cells, datatype, delimiter) {
  if (datatype === 'BOOL') return cells.map((cell) => BOOLEANS.get(cell.text.toLowerCase()) ?? refuse(cell, 'is not true or false'));
  const { mark, doubt } = decimalMark(cells, delimiter);
  const values = cells.map((cell) => literal(cell, mark, datatype));
  if (doubt) {
    throw new Ambiguity(`${place(doubt)}: ${quoted(doubt.text)} could be ${number(doubt.text, POINT)} or ${number(doubt.text, COMMA)}, `
      + 'and the other numbers do not settle it. Write the numbers with decimal points, and with nothing between thousands.');
  }
  return values;
}

function refuse(cell, problem) {
  throw new Error(`${place(cell)}: ${quoted(cell.text)} ${problem}.`);
}

function literal(cell, mark, datatype) {
  const value = number(cell.text, mark) ?? WORDS.get(cell.text.toLowerCase().replace(/^\+/, ''));
  if (!value) refuse(cell, number(cell.text, other(mark)) ? `is not a number with a decimal ${mark.name}, which this table is read with` : 'is not a number');
  if (!datatype.includes('INT')) return value;
  const [, fraction, exponent] = value.match(/\.(\d+)e\+(\d+)$/i) ?? [];
  if (exponent >= SHORTENED_FROM && exponent > fraction.length) refuse(cell, 'has lost its last digits, as a spreadsheet shows a long number; format the column as text');
  if (/\.\d*[1-9]\d*$/.test(value)) refuse(cell, 'is not a whole number');
  return value;
}

// The whole part is plain digits, or has one kind of separator exactly between its thousands.
function pattern(mark, thousands) {
  const grouped = String.raw`[1-9]\d{0,2}(?<separator>[${thousands} \u00a0\u202f\u2009'’])\d{3}(?:\k<separator>\d{3})*`;
  return new RegExp(String.raw`^(?<sign>[-−+]?)(?<whole>${grouped}|\d*)(?:[${mark}](?<fraction>\d*))?(?<exponent>e[-+]?\d+)?$`, 'i');
}

// The number as JSON spells it, or null.
function number(text, mark) {
  const { sign, whole, separator, fraction, exponent = '' } = text.match(mark.pattern)?.groups ?? {};
  if ((!whole && !fraction) || (separator && exponent)) return null;
  return `${/[-−]/.test(sign) ? '-' : ''}${whole.replace(/\D/g, '').replace(/^0+/, '') || 0}${fraction ? `.${fraction}` : ''}${exponent}`;
}

const other = (mark) => (mark === POINT ? COMMA : POINT);

// The majority wins. A mark is taken for a separator of thousands only where nothing speaks against that.
// doubt is a cell such as 1,234 that the others do not settle.
function decimalMark(cells, delimiter) {
  const [points, commas] = [evidence(cells, POINT, '.', ','), evidence(cells, COMMA, ',', '.')];
  const [mark, winner, loser] = commas.certain > points.certain ? [COMMA, commas, points] : [POINT, points, commas];
  if (loser.doubtful.length > 0 && (loser.certain > 0 || (!winner.grouped && winner.certain < loser.doubtful.length))) return { mark, doubt: loser.doubtful[0] };
  // Semicolons are a sign of decimal commas.
  return { mark, doubt: winner.certain === 0 && delimiter === ';' && winner.doubtful[0] };
}

// certain counts the numbers that can be read only with this mark, and grouped means that one of them has the other between its thousands.
// In the doubtful ones, this mark may as well separate thousands.
function evidence(cells, mark, own, thousands) {
  const readable = cells.filter(({ text }) => /[.,]/.test(text) && number(text, mark));
  const certain = readable.filter(({ text }) => !number(text, other(mark)));
  return {
    certain: certain.length,
    grouped: certain.some(({ text }) => text.includes(thousands)),
    doubtful: readable.filter(({ text }) => text.includes(own) && number(text, other(mark))),
  };
}
