// One model: its charts, versions, signature and replicas.

import { h } from '../lib/dom.js';
import { findings, health } from '../lib/findings.js';
import { count, duration, percent, rate, shape } from '../lib/format.js';
import { link } from '../lib/links.js';
import { chart } from '../parts/chart.js';
import { graphCards, hasGraph } from '../parts/graph.js';
import { deviceName, drainingBadge, revisionState } from '../parts/revision.js';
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
      model.load.tokens && tokenFigures(model.load.tokens),
      hasGraph(model) && graphCard(model),
      h('div.columns', charts.map((kind) => chart(kind, mesh.history(name), pointed, point))),
      versionsCard(model),
      shadowCard(model),
      card(`Signature of version ${model.version}`, signature(model)),
      model.load.tokens && tokensByKey(model.load.tokens),
      card('Replicas', replicas(model, mesh)),
    ];
  }

  return { title: name, render };
}

function traits({ platform, batch, streaming, sequence, gpu, scale }) {
  return [
    platform, batch && 'batches', streaming && 'streams', sequence && 'keeps sequences', gpu && (gpu.optional ? 'may use a GPU' : 'needs a GPU'),
    scale && `scales from ${scale.min ?? 0} to ${scale.max}`,
  ].filter(Boolean).join(' · ');
}

function figures({ load, steps }) {
  return facts('card tiles', [
    ['Arriving', rate(load.arrival_rate)],
    ['Queue wait', duration(load.queue_wait_ms)],
    ['Compute', duration(load.compute_ms)],
    steps ? ['In flight', count(load.in_flight)] : ['Rows per batch', count(load.batch_rows || undefined)],
    ['Tasks waiting', count(load.lanes?.tasks?.waiting)],
    ['Replicas', [count(load.replicas), load.desired_replicas > load.replicas && h('span.aside', `needs ${load.desired_replicas}`)]],
  ]);
}

function signature({ inputs, outputs }) {
  const tensors = [...(inputs ?? []).map((tensor) => ({ ...tensor, role: 'Input' })), ...outputs.map((tensor) => ({ ...tensor, role: 'Output' }))];
  return table([
    { title: 'Tensor', class: 'lead', cell: (tensor) => [h('span.name', tensor.name), h('span.aside', [tensor.content_type, tensor.optional && 'optional'].filter(Boolean).join(' · '))] },
    { title: 'Role', cell: (tensor) => tensor.role },
    { title: 'Type', cell: (tensor) => tensor.datatype },
    { title: 'Shape', class: 'double', cell: (tensor) => h('span.mono', shape(tensor)) },
  ], tensors, ({ role, name }) => `${role} ${name}`);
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
