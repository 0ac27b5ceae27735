// One call of a model, from sending it to showing what came back.

import { post, stream } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { duration, plural } from '../lib/format.js';
import { outputs } from '../parts/outputs.js';
import { badge, empty, failure } from '../parts/widgets.js';
import { waterfall } from './waterfall.js';

/** What is kept of a stream's output: its last characters if it is text, and otherwise its last responses. */
const KEPT = { characters: 50_000, responses: 200 };

export class Run {
  running = true;
  #abort = new AbortController();
  #answer = null;
  #shown = null;
  #streamed = new Map();
  #responses = 0;
  #error = null;
  #elapsed = 0;
  #frame = 0;

  /** signature is that of tryForm. changed is called when there is something new to show. */
  constructor(signature, changed) {
    Object.assign(this, { signature, changed, streams: Boolean(signature.streaming || signature.generator) });
  }

  /** body is a promise. */
  async start(path, query, body) {
    const began = performance.now();
    try {
      const call = [path, { ...query, timings: 'true' }, { body: await body, signal: this.#abort.signal }];
      if (this.streams) for await (const response of stream(...call)) this.#append(response);
      else this.#answer = await post(...call);
    } catch (error) {
      this.#error = error;
    }
    this.#elapsed = performance.now() - began;
    this.running = false;
    this.changed();
  }

  stop() {
    this.#abort.abort();
  }

  #append(response) {
    this.#responses++;
    for (const [name, value] of Object.entries(response.outputs ?? {})) {
      const elements = this.signature.typed ? [value] : [value].flat(Infinity);
      const before = this.#streamed.get(name);
      this.#streamed.set(name, elements.length === 1 && typeof elements[0] === 'string' && !Array.isArray(before)
        ? `${before ?? ''}${elements[0]}`.slice(-KEPT.characters)
        : [].concat(before ?? [], [value]).slice(-KEPT.responses));
    }
    this.#answer = { ...this.#answer, ...response, outputs: Object.fromEntries(this.#streamed) };
    this.#shown = null;
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(this.changed);
  }

  #state() {
    if (this.running) return ['Running', 'active'];
    if (!this.#error) return ['Done', 'good'];
    return this.#abort.signal.aborted ? ['Stopped', 'quiet'] : ['Failed', 'bad'];
  }

  render() {
    const answer = this.#answer;
    const [state, tone] = this.#state();
    const summary = [answer && `v${answer.version}`, this.streams && plural(this.#responses, 'response'), !this.running && duration(this.#elapsed)];
    this.#shown ??= answer && outputs(answer.outputs, this.signature);
    return [
      h('section.card.answer',
        h('div.card-head', h('h2', 'Answer'), h('span', { role: 'status' }, badge(state, tone)), h('span.muted.push', summary.filter(Boolean).join(' · '))),
        this.#shown,
        state === 'Failed' ? h('div.card-body', failure('The call failed', this.#error)) : !answer && empty(this.running ? 'Waiting for the answer…' : 'No response')),
      answer?.timings && waterfall(answer.timings),
    ];
  }
}
