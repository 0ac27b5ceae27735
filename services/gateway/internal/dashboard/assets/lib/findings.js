// The server's verdicts, as the pages show them. No page has a rule of its own, so they all agree with `jetinfer status`.

const STATES = {
  unloaded: ['Unloaded', 'quiet'],
  load_failed: ['Load failed', 'bad'],
  no_replica: ['No replica', 'bad'],
  cannot_run: ['A step cannot run', 'bad'],
  loading: ['Loading', 'active'],
  awaits_gpu: ['Awaits a GPU', 'quiet'],
  scaled_to_zero: ['Scaled to zero', 'quiet'],
  failing: ['Errors', 'bad'],
  held_up: ['Held up', 'warn'],
  saturated: ['Saturated', 'warn'],
  serving: ['Serving', 'good'],
  idle: ['Idle', 'quiet'],
};
const TONES = { error: 'bad', warning: 'warn', note: 'active' };

/** Findings, the worst first. Each has a key, a tone, the models it is about, a title, a detail and perhaps a command that helps. */
export const findings = (mesh) => mesh.findings.map((found) => ({ ...found, key: `${found.kind} ${found.models[0]}`, tone: TONES[found.severity] }));

/** A state of a model or a version in a word, with its tone. */
export const stateLabel = (state) => STATES[state] ?? ['Unknown', 'quiet'];

export const health = (model) => stateLabel(model.load.state);

/** The figures of one of a model's versions. */
export const versionLoad = (model, version) => model.load.versions?.find((load) => load.version === version) ?? {};
