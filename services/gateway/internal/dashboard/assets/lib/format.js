// Figures as people read them.

export const UNKNOWN = '–';

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const significant = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });

export function count(n) {
  if (n === undefined) return UNKNOWN;
  if (n >= 10_000) return compact.format(n);
  return n >= 10 ? whole.format(n) : significant.format(Number(n.toFixed(n < 0.1 ? 2 : 1)));
}

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

export const rate = (n) => (n === undefined ? UNKNOWN : `${count(n)}/s`);

export const percent = (share) => (share === undefined ? UNKNOWN : `${Math.round(share * 100)}%`);

/** A time of 0 is one that was not measured. */
export function duration(ms) {
  if (!ms) return UNKNOWN;
  if (ms < 0.9995) return `${Math.round(ms * 1000)} µs`;
  if (ms < 999.5) return `${count(ms)} ms`;
  if (ms < 60_000) return `${count(ms / 1000)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${Math.floor(minutes / 60 / 24)} days`;
}

/** The time that has passed since an RFC 3339 time, in whole seconds. */
export const since = (time) => duration(Math.max(Math.round((Date.now() - Date.parse(time)) / 1000), 1) * 1000);

export const clock = (time) => new Date(time).toLocaleTimeString();

export function bytes(n) {
  if (n === undefined) return UNKNOWN;
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${significant.format(n / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export const shape = (tensor) => (tensor.any_rank ? 'any shape' : `[${(tensor.shape ?? []).join(', ')}]`);

/** Compares names so that rank-2 comes before rank-10. */
export const naturally = new Intl.Collator('en', { numeric: true }).compare;

export const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
