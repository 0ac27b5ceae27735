// An ensemble, or a model whose code calls others, as a graph with its steps' live figures.

import { h } from '../lib/dom.js';
import { health, stateLabel, versionLoad } from '../lib/findings.js';
import { count, duration, percent, plural, rate } from '../lib/format.js';
import { link } from '../lib/links.js';
import { layOut } from './layout.js';
import { topology } from './topology.js';
import { badge, facts, meter, modelLink, segments } from './widgets.js';

/** The card's border and the graph's margin, on both sides. */
const INSET = 42;

export const hasGraph = (model) => Boolean(model.steps || model.load.calls);

/** Only the code knows in which order it calls its models, so they stand side by side. */
function withSteps(model) {
  if (model.steps) return model;
  const steps = model.load.calls.map((name) => ({ name, model: name, inputs: { all: '/inputs' } }));
  return { ...model, steps, from: Object.fromEntries(steps.map(({ name }) => [name, name])) };
}

/** The ensemble as one of its versions has it. */
function asVersion(model, version) {
  const graph = model.graphs?.find((each) => each.version === version);
  const named = (names) => names.map((name) => ({ name }));
  return graph ? { ...model, ...graph, inputs: named(graph.inputs), outputs: named(graph.outputs) } : model;
}

// The one that is held up, or else the one that takes the most calls.
function mostTelling({ version, traffic, load: { bottleneck } }) {
  if (bottleneck?.saturated && bottleneck.version) return bottleneck.version;
  return traffic ? Number(Object.keys(traffic).reduce((most, next) => (traffic[next] > traffic[most] ? next : most))) : version;
}

/** Returns a function that draws a model's card. It remembers which version was chosen for each. */
export function graphCards(mesh, draw, width) {
  const chosen = new Map();
  return (model) => {
    const versions = (model.graphs ?? []).map(({ version }) => version);
    const version = versions.includes(chosen.get(model.name)) ? chosen.get(model.name) : mostTelling(model);
    const chooser = versions.length > 0 && segments('Version drawn', versions.map((each) => [each, `v${each}`]), version, (choice) => {
      chosen.set(model.name, choice);
      draw();
    });
    return graphCard(model.steps ? asVersion(model, version) : model, chooser, mesh, width());
  };
}

function graphCard(model, chooser, mesh, width) {
  const ensemble = withSteps(model);
  const { name, load } = ensemble;
  const { bottleneck, ...own } = versionLoad(model, model.version);
  const { rate: flow, latency_p50_ms: p50, latency_p99_ms: p99 } = chooser ? own : load;
  const { height, boxes, edges } = layOut(topology(ensemble), width - INSET);
  const limiting = bottleneck?.step.split('/')[0];
  const othersCall = !flow && !load.in_flight && !load.running && ensemble.steps.some((step) => mesh.models.get(step.model)?.load.rate > 0);
  return h('section.card.ensemble', { key: name, 'data-ensemble': name },
    h('div.card-head',
      h('h2', modelLink(name)), badge(...health(ensemble)), chooser,
      !model.steps && h('span.aside', 'Its code calls these models.'),
      othersCall && h('span.aside', 'The steps show their models’ work for other callers.'),
      facts('inline-facts', [
        ['Rate', rate(flow)], ['p50', duration(p50)], ['p99', duration(p99)],
        ['Waiting', count(ensemble.backlog)], ['In flight', count(load.in_flight)],
      ])),
    h('div.canvas', h('div.graph', { style: { height: `${height}px` } },
      h('svg.edges', { 'aria-hidden': 'true' }, edges.map(({ from, to, conditional, path }) => h('path', {
        d: path, 'data-edge': `${from.id} ${to.id}`,
        class: [conditional && 'conditional', flow > 0 && 'flowing', to.id === limiting && bottleneck.saturated && 'blocked'].filter(Boolean).join(' '),
      }))),
      boxes.map(({ node, x, y, ...size }) => h('div.place', {
        key: node.id, style: { left: `${x}px`, top: `${y}px`, width: `${size.width}px`, height: `${size.height}px` },
      }, node.kind === 'model' ? modelStep(node, mesh.models.get(node.step.model), node.id === limiting && bottleneck) : smallNode(node))))));
}

function modelStep(node, model, bottleneck) {
  const { step } = node;
  const load = model?.load ?? {};
  const [flag, tone] = model ? stepFlag(step, model, bottleneck) : ['No such model', 'bad'];
  const called = `${step.model}${step.version ? ` v${step.version}` : ''}`;
  return h('a.step', { href: link('models', step.model), class: tone, 'data-step': step.name, title: explain(node, `Calls ${called}`) },
    flag && h('span.flag', flag),
    h('span.step-title', h('strong', step.name), called !== step.name && h('span.muted', called), step.when && h('span.when', 'if')),
    h('span.step-figures',
      h('span', h('b', rate(load.rate))), h('span', 'p50 ', h('b', duration(load.latency_p50_ms))),
      h('span.backlog', h('b', count(model?.backlog)), ' waiting'), h('span', plural(load.replicas, 'replica'))),
    h('span.step-busy', meter(load.busy, tone ?? 'active'), `${percent(load.busy)} busy`));
}

// A step that names a version is hindered only by what hinders that one.
function stepFlag(step, model, bottleneck) {
  const hindrance = step.version ? versionLoad(model, step.version).state : model.load.state;
  const state = hindrance ?? (model.load.state === 'failing' && 'failing');
  const [label, tone] = stateLabel(state);
  if (tone === 'bad' || state === 'unloaded' || state === 'loading') {
    return [bottleneck?.saturated ? `Bottleneck · ${label}` : label, state === 'loading' ? 'warn' : 'bad'];
  }
  if (!bottleneck) return [];
  return bottleneck.saturated ? ['Bottleneck', 'warn'] : ['First to fill', 'active'];
}

function smallNode(node) {
  const { kind, step, names } = node;
  if (!step) return h('div.port', { title: names.join(', ') }, h('span.muted', kind === 'inputs' ? 'Input' : 'Output'), h('span.brief', names.join(', ')));
  const rule = `${step.combine} of ${step.quorum ? `${step.quorum}/` : ''}${step.of.length}`;
  return h('div.combine', { 'data-step': step.name, title: explain(node, rule) }, h('strong', step.name), h('span.muted', rule));
}

function explain({ step, sources }, what) {
  const after = sources.map(({ from }) => from.step?.name ?? 'the input').join(', ');
  return [`${step.name}: ${what}`, after && `After ${after}`, step.when && `When ${step.when}`].filter(Boolean).join('\n');
}
