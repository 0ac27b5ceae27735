// One model: its charts, versions, signature and replicas.

import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { findings, health } from '../lib/findings.js';
import { count, duration, percent, rate, sum } from '../lib/format.js';
import { link } from '../lib/links.js';
import { chart } from '../parts/chart.js';
import { graphCards, hasGraph } from '../parts/graph.js';
import { deviceName, drainingBadge, revisionState } from '../parts/revision.js';
import { signatureCard } from '../parts/signature.js';
import { shadowCard, versionsCard } from '../parts/versions.js';
import { tokenFigures, tokensByKey } from '../parts/tokens.js';
import { badge, card, empty, facts, findingNotice, heading, table } from '../parts/widgets.js';

const CHARTS = [
  {
    title: 'Rate', format: rate,
    lines: [{ key: 'rate', label: 'All', tone: 'active' }, { key: 'error_rate', label: 'Failed', tone: 'bad', sparse: true }],
  },
  {
    title: 'Latency of served requests', format: duration,
    lines: [{ key: 'latency_p50_ms', label: 'p50', tone: 'active', sparse: true }, { key: 'latency_p99_ms', label: 'p99', tone: 'warn', sparse: true }],
  },
  { title: 'Backlog', format: count, lines: [{ key: 'waiting', label: 'Waiting', tone: 'active' }] },
];
const BUSY_CHART = { title: 'Busy', format: percent, ceiling: 1, lines: [{ key: 'busy', label: 'Instances', tone: 'active' }] };
const REPLICAS_CHART = { title: 'Replicas', format: count, lines: [{ key: 'replicas', label: 'Serving', tone: 'active' }] };
const WHY_NO_REPLICA = { scaled_to_zero: ['An agent starts one when there is work.'], unloaded: ['An operator has unloaded it.'] };

export function modelPage({ mesh, item: name, draw, width }) {
  const graphCard = graphCards(mesh, draw, width);
  let pointed = null;
  let schemas = null;

  // An outage has its own notice, and the signature does without them meanwhile.
  async function refresh() {
    schemas = mesh.models.get(name)?.typed && await get('openapi.json', { model: name }).then((api) => api.components.schemas, () => schemas);
  }

  function point(secondsBack) {
    pointed = secondsBack;
    draw();
  }

  function render() {
    const model = mesh.models.get(name);
    const notices = h('div.findings', findings(mesh).filter(({ models }) => models.includes(name)).map(findingNotice));
    if (!model) return [notices, empty(`There is no model “${name}”`, h('a', { href: link('models') }, 'See all models'))];
    const charts = [...CHARTS, !model.steps && BUSY_CHART, (model.steps || model.scale) && REPLICAS_CHART].filter(Boolean);
    return [
      heading([name, badge(...health(model))], traits(model),
        h('a.button', { href: link('tasks', '', { model: name }) }, 'Tasks'), h('a.button.primary', { href: link('try', name) }, 'Try it')),
      notices,
      figures(model),
      model.load.tokens && tokenFigures(model.load),
      hasGraph(model) && graphCard(model),
      h('div.columns', charts.map((kind) => chart(kind, mesh.history(name), pointed, point))),
      versionsCard(model),
      shadowCard(model),
      model.load.tokens && tokensByKey(model.load.tokens),
      card('Replicas', replicas(model, mesh)),
      signatureCard(model, schemas),
    ];
  }

  return { title: name, render, refresh };
}

function traits({ platform, typed, chat, load, batch, streaming, sequence, gpu, scale }) {
  return [
    platform, chat ? 'chats' : typed && 'typed', batch && 'batches', streaming && 'streams', sequence && 'keeps sequences', gpu && (gpu.optional ? 'may use a GPU' : 'needs a GPU'),
    load.versions?.some((version) => version.cache_hits !== undefined) && 'caches', load.shadow && 'has a shadow',
    scale && `scales from ${scale.min ?? 0} to ${scale.max}`,
  ].filter(Boolean).join(' · ');
}

function priorities({ lanes = {} }) {
  const [high, low] = ['waiting_high', 'waiting_low'].map((key) => sum(Object.values(lanes), (lane) => lane[key]));
  return (high > 0 || low > 0) && ['Waiting, high / low priority', `${count(high)} / ${count(low)}`];
}

function figures({ load, steps }) {
  return facts('card tiles', [
    ['Arriving', rate(load.arrival_rate)],
    ['Queue wait', duration(load.queue_wait_ms)],
    ['Compute', duration(load.compute_ms)],
    steps ? ['In flight', count(load.in_flight)] : ['Rows per batch', count(load.batch_rows || undefined)],
    ['Tasks waiting', count(load.lanes?.tasks?.waiting)],
    priorities(load),
    ['Replicas', [count(load.replicas), load.desired_replicas > load.replicas && h('span.aside', `needs ${load.desired_replicas}`)]],
  ]);
}

function replicas(model, mesh) {
  if (model.revisions.length === 0) return empty('No replica holds this model', ...(WHY_NO_REPLICA[model.load.state] ?? []));
  return table([
    { title: 'Host', class: 'lead', cell: ({ replica, error }) => [h('span.name', replica.host), h('span.aside', `pid ${replica.pid}`), error && h('p.error-text', error)] },
    { title: 'Version', cell: ({ version }) => `v${version}` },
    { title: 'State', class: 'double', cell: (revision) => (revision.replica.draining ? drainingBadge() : badge(...revisionState(revision))) },
    { title: 'Device', class: 'double', cell: (revision) => deviceName(revision, mesh) },
  ], model.revisions, ({ replica, version, revision }) => `${replica.id} ${version} ${revision}`);
}
