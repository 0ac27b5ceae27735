import { h } from '../lib/dom.js';
import { health } from '../lib/findings.js';
import { count, duration, rate } from '../lib/format.js';
import { sparkline } from './chart.js';
import { badge, gauge, modelLink } from './widgets.js';

/** From the least in need of attention to the most. */
const TONES = ['quiet', 'good', 'active', 'warn', 'bad'];

const urgency = ([state, tone]) => `${TONES.indexOf(tone)} ${state}`;

/** The columns of a table of models. `sortBy` gives a number or a text, or undefined for a figure that a model lacks. */
export function modelColumns(mesh) {
  const figure = (title, read, format) => ({ title, class: 'number', sortBy: read, cell: (model) => format(read(model), model) });
  return [
    { title: 'Model', class: 'lead', sortBy: (model) => model.name, cell: (model) => [modelLink(model.name), h('span.aside', model.platform)] },
    { title: 'State', class: 'double', sortBy: (model) => urgency(health(model)), cell: (model) => badge(...health(model)) },
    { title: 'Last 5 min', class: 'wide-only', cell: (model) => sparkline(mesh.history(model.name), 'rate') },
    figure('Rate', ({ load }) => load.rate, rate),
    figure('p50', ({ load }) => load.latency_p50_ms || undefined, duration),
    figure('p99', ({ load }) => load.latency_p99_ms || undefined, duration),
    figure('Waiting', (model) => model.backlog, count),
    figure('Replicas', ({ load }) => load.replicas, count),
    figure('Busy', (model) => (model.steps ? undefined : model.load.busy), (busy, { load }) => gauge(busy, load.state === 'saturated' ? 'warn' : 'active')),
  ];
}
