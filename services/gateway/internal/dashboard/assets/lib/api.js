// Every request of the dashboard goes through send().

import { keyHeaders } from './key.js';

const READ_TIMEOUT_MS = 10_000;
/** A request beyond the key's rate is sent again this often, if the gateway asks for no longer a pause than this. */
const RATE_LIMITED = { repeats: 3, seconds: 3 };

/** An answer other than success. status is 0 if the gateway did not answer. */
export class ApiError extends Error {
  constructor(message, status, code) {
    super(message);
    Object.assign(this, { status, code });
  }
}

/** The address of a route. It is relative to the page, which may be below a proxy's prefix. Empty values are left out. */
export function address(route, query = {}) {
  const url = new URL(route, document.baseURI);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  return url;
}

/** A template tag that escapes what it inserts into a route. */
export function route(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export async function get(path, query) {
  return read(await send(address(path, query), { signal: AbortSignal.timeout(READ_TIMEOUT_MS) }));
}

export async function post(path, query, options) {
  return read(await send(address(path, query), { ...options, method: 'POST' }));
}

/** Posts, and yields the responses of a stream. One that is cut short is an error. */
export async function* stream(path, query, options) {
  for await (const event of events(path, query, options)) {
    if (event.startsWith('event: end')) return;
    const data = dataOf(event);
    if (event.startsWith('event: error')) throw refusal(data, 200);
    yield data;
  }
}

/** It is stream() for the chunks of OpenAI's API. */
export async function* chatStream(path, query, options) {
  for await (const event of events(path, query, options)) {
    if (event === 'data: [DONE]') return;
    const data = dataOf(event);
    if (data.error) throw refusal(data, 200);
    yield data;
  }
}

// Yields server-sent events, without comments, until its reader has seen the last.
async function* events(path, query, options) {
  const response = await send(address(path, query), { ...options, method: 'POST', headers: { Accept: 'text/event-stream' } });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ''; ;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw new ApiError('The connection was lost before the stream ended.', 0);
    if (!value.includes('\n')) { // A long event is not searched anew for each of its parts.
      rest += value;
      continue;
    }
    const whole = (rest + value).split('\n\n');
    rest = whole.pop();
    yield* whole.filter((event) => !event.startsWith(':'));
  }
}

const dataOf = (event) => parse(event.slice(event.indexOf('data: ') + 'data: '.length));

// OpenAI's routes have the message and the code within `error`.
function refusal(failure, status) {
  const { message, code } = failure?.error?.message ? failure.error : { message: failure?.error, code: failure?.code };
  return new ApiError(message ?? `The server answered with status ${status}.`, status, code);
}

async function send(url, options, repeats = RATE_LIMITED.repeats) {
  const response = await fetch(url, { ...options, headers: { ...options.headers, ...keyHeaders() }, cache: 'no-store' }).catch(unanswered);
  if (response.ok) return response;
  const error = refusal(await response.json().catch(() => null), response.status);
  // The page's own polls may have used up the rate. A request that is refused for it has done nothing.
  const seconds = Number(response.headers.get('Retry-After'));
  if (response.status !== 429 || repeats === 0 || !(seconds > 0 && seconds <= RATE_LIMITED.seconds)) throw error;
  await new Promise((resolve) => { setTimeout(resolve, seconds * 1000); });
  return send(url, options, repeats - 1);
}

async function read(response) {
  const text = await response.text().catch(unanswered);
  try {
    return parse(text);
  } catch {
    throw new ApiError('The answer is not JSON. A proxy may be in the way.', response.status);
  }
}

function unanswered() {
  throw new ApiError('The gateway does not answer.', 0);
}

// Integers beyond 2^53 become BigInts, since numbers would round them.
function parse(text) {
  if (!/[[,:]-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) => (!Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value));
}
