// What is slow or broken, and why, in words.

import { count, duration, percent, plural, rate } from './format.js';

const FULLY_BUSY = 0.9;

/** Findings, the worst first. Each has a key, a tone, the models it is about, a title, a detail and perhaps a command that helps. */
export function findings(mesh) {
  const models = [...mesh.models.values()];
  const overloads = models.map((model) => overloaded(model, models)).filter(Boolean).sort((a, b) => b.models.length - a.models.length);
  return [...models.map(failedLoad), ...models.map(unserved), ...models.map(failing), ...overloads].filter(Boolean);
}

/** A model's state in a word, with its tone. */
export function health(model) {
  const { load, revisions } = model;
  if (!load.replicas) {
    if (revisions.some(({ state }) => state === 'failed')) return ['Load failed', 'bad'];
    if (revisions.some((revision) => revision.awaits_gpu)) return ['Awaits a GPU', 'quiet'];
    if (revisions.some(({ state }) => state === 'loading')) return ['Loading', 'active'];
    return model.scale && !model.scale.min && !model.backlog ? ['Scaled to zero', 'quiet'] : ['No replica', 'bad'];
  }
  if (load.error_rate > 0) return ['Errors', 'bad'];
  if (load.bottleneck?.saturated) return ['Held up', 'warn'];
  if (isFull(model)) return ['Saturated', 'warn'];
  if (load.rate > 0 || load.running > 0) return ['Serving', 'good'];
  return revisions.length > 0 && revisions.every((revision) => revision.awaits_gpu) ? ['Awaits a GPU', 'quiet'] : ['Idle', 'quiet'];
}

const isFull = (model) => !model.steps && model.load.busy >= FULLY_BUSY && model.backlog > 0;

const replicaCommand = (model) => (model.scale ? null : `jetinfer ${model.service} ${model.name}`);

function failedLoad(model) {
  const failed = model.revisions.find(({ state }) => state === 'failed');
  return failed && {
    key: `load ${model.name}`, tone: 'bad', models: [model.name],
    title: `${model.name} version ${failed.version} failed to load on ${failed.replica.host}`, detail: failed.error,
  };
}

function unserved(model) {
  return health(model)[0] === 'No replica' && {
    key: `unserved ${model.name}`, tone: 'bad', models: [model.name], title: `${model.name} has no replica`,
    detail: model.backlog ? `${count(model.backlog)} waiting until one starts.` : 'Its requests will wait until one starts.',
    command: replicaCommand(model),
  };
}

function failing({ name, load }) {
  return load.error_rate > 0 && {
    key: `errors ${name}`, tone: 'bad', models: [name], title: `${name} is answering with errors`,
    detail: `${rate(load.error_rate)} of ${rate(load.rate)} fail.`,
  };
}

// One finding covers a model and all the ensembles that it holds up.
function overloaded(model, models) {
  const { name, load } = model;
  const held = models.filter((other) => other.load.bottleneck?.saturated && other.load.bottleneck.model === name).map((other) => other.name);
  if (!load.replicas || (held.length === 0 && !isFull(model))) return null;
  const victims = held.length > 3 ? plural(held.length, 'ensemble') : new Intl.ListFormat('en').format(held);
  const times = load.queue_wait_ms && load.compute_ms ? ` A request waits ${duration(load.queue_wait_ms)} for ${duration(load.compute_ms)} of compute.` : '';
  const advice = load.desired_replicas > load.replicas ? ` This load needs ${plural(load.desired_replicas, 'replica')}.` : '';
  return {
    key: `overloaded ${name}`, tone: 'warn', models: [name, ...held],
    title: held.length > 0 ? `${name} is holding up ${victims}` : `${name} cannot keep up`,
    detail: `${percent(load.busy)} busy on ${plural(load.replicas, 'replica')}, with ${count(model.backlog)} waiting.${times}${advice}`,
    command: replicaCommand(model),
  };
}
