// Picks a model and a version to call.

import { get, route } from '../lib/api.js';
import { remember } from '../lib/links.js';
import { empty, failure, heading, noModels, select } from '../parts/widgets.js';
import { tryForm } from '../try/form.js';

export function tryPage({ mesh, item, query, draw }) {
  let name = item;
  let version = query.version ?? '';
  /** The signature of the chosen version, since /api/models describes only the default, or why it could not be read. */
  let pinned = null;
  let form = null;
  let formFor = '';

  async function refresh() {
    const wanted = `${name} ${version}`;
    if (!name || !version) return;
    const result = await signatureOf(name, version).catch((error) => (pinned?.outputs ? pinned : { error }));
    if (wanted === `${name} ${version}`) pinned = result;
  }

  async function choose(nextName, nextVersion) {
    [name, version, pinned] = [nextName, nextVersion, null];
    remember('try', name, { version });
    draw();
    await refresh();
    draw();
  }

  function content(model) {
    if (!model) return empty(`There is no model “${name}”`);
    if (version && !pinned) return empty('Reading the signature…');
    if (pinned?.error) return failure(`Could not read version ${version}`, pinned.error);
    const signature = pinned ?? model;
    // What the user has entered lasts until the signature itself changes.
    const identity = JSON.stringify([name, version, signature.inputs, signature.outputs, signature.streaming, signature.sequence]);
    if (identity !== formFor) {
      form?.close();
      [form, formFor] = [tryForm(signature, version, draw), identity];
    }
    return form.render();
  }

  function render() {
    const models = [...mesh.models.values()];
    if (models.length === 0) return [heading('Try it'), noModels()];
    name ||= (models.find(({ steps }) => steps) ?? models[0]).name;
    const model = mesh.models.get(name);
    const names = new Set([...mesh.models.keys(), name]);
    return [
      heading('Try it', 'Call a model with a form made from its signature',
        select('try-model', 'Model', [...names].map((each) => [each, each]), name, (chosen) => choose(chosen, '')),
        select('try-version', 'Version', [['', 'Default'], ...(model?.versions ?? []).map((each) => [String(each), `v${each}`])], version, (chosen) => choose(name, chosen))),
      content(model),
    ];
  }

  return { title: 'Try it', render, refresh, close: () => form?.close() };
}

async function signatureOf(name, version) {
  const path = route`v2/models/${name}/versions/${version}`;
  const [metadata, config] = await Promise.all([get(path), get(`${path}/config`)]);
  return { ...metadata, streaming: config.model_transaction_policy.decoupled, sequence: Boolean(config.sequence_batching) };
}
