// One call of a model, from sending it to showing what came back.

import { post, stream } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { duration, plural } from '../lib/format.js';
import { saveButton } from '../parts/command.js';
import { outputsView, spelled } from '../parts/outputs.js';
import { badge, empty, failure } from '../parts/widgets.js';
import { Gathering } from './gathering.js';
import { waterfall } from './waterfall.js';

/** How much of a stream is kept, in characters of JSON. Later responses are only counted. */
const MOST_KEPT = 32 << 20;

export class Run {
  running = true;
  #abort = new AbortController();
  /** The one response, or those of a stream. */
  #responses = [];
  #received = 0;
  #kept = 0;
  #timings = null;
  #gathering = null;
  #view;
  #error = null;
  #elapsed = 0;
  #frame = 0;

  /** signature is that of tryForm. changed is called when there is something new to show. */
  constructor(signature, changed) {
    Object.assign(this, { signature, changed, streams: Boolean(signature.streaming || signature.generator) });
    this.#view = outputsView(signature.name, changed);
    if (this.streams) this.#gathering = new Gathering(signature);
  }

  /** body is a promise. */
  async start(path, query, body) {
    const began = performance.now();
    try {
      const call = [path, { ...query, timings: 'true' }, { body: await body, signal: this.#abort.signal }];
      for await (const response of this.streams ? stream(...call) : [await post(...call)]) this.#append(response);
    } catch (error) {
      this.#error = error;
    }
    this.#elapsed = performance.now() - began;
    this.running = false;
    this.#gathering?.end();
    this.changed();
  }

  stop() {
    if (this.running) this.#abort.abort();
  }

  #append({ timings, ...response }) {
    this.#received++;
    this.#timings = timings ?? this.#timings;
    if (this.#kept < MOST_KEPT) {
      this.#kept += this.streams ? spelled(response).length : 0;
      this.#responses.push(response);
      this.#gathering?.add(response.outputs);
    }
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(this.changed);
  }

  #state() {
    if (this.running) return ['Running', 'active'];
    if (!this.#error) return ['Done', 'good'];
    return this.#abort.signal.aborted ? ['Stopped', 'quiet'] : ['Failed', 'bad'];
  }

  /** outdated means that the form no longer holds the request that was sent. */
  render(outdated) {
    const responses = this.#responses;
    const [first] = responses;
    const [state, tone] = this.#state();
    const summary = [first && `v${first.version}`, this.streams && plural(this.#received, 'response'), !this.running && duration(this.#elapsed)];
    return [
      h('section.card.answer', { class: outdated && 'outdated' },
        h('div.card-head', h('h2', 'Answer'),
          h('span', { role: 'status' }, outdated && !this.running ? badge('Out of date', 'warn') : badge(state, tone)),
          h('span.muted.push', summary.filter(Boolean).join(' · ')),
          first && !this.running && saveButton('Save as JSON', `${this.signature.name}.json${this.streams ? 'l' : ''}`, () => `${responses.map(spelled).join('\n')}\n`)),
        outdated && h('p.answer-note', 'This answers an earlier request. Run the new one to see its answer.'),
        this.#received > responses.length && h('p.answer-note', `Only the first ${responses.length.toLocaleString('en')} responses are kept. The curl command gives them all.`),
        first && this.#view(this.#gathering?.values ?? first.outputs, this.signature, this.#gathering),
        state === 'Failed' ? h('div.card-body', failure('The call failed', this.#error)) : !first && empty(this.running ? 'Waiting for the answer…' : 'No response')),
      this.#timings && !outdated && waterfall(this.#timings),
    ];
  }
}
