// Picks a model and a version to call.

import { remember } from '../lib/links.js';
import { spelled } from '../parts/outputs.js';
import { empty, failure, heading, noModels, segments, select } from '../parts/widgets.js';
import { chatBox } from '../try/chat.js';
import { tryForm } from '../try/form.js';
import { signatureOf } from '../try/signature.js';

const SIGNATURE = ['inputs', 'outputs', 'streaming', 'generator', 'sequence', 'doc', 'fields'];

export function tryPage({ mesh, item, query, draw }) {
  let name = item;
  let version = query.version ?? '';
  /** The signature of a chosen version or a typed model, which /api/models does not have, or why it could not be read. */
  let pinned = null;
  let form = null;
  let formFor = '';
  /** 'chat' or 'form', or empty for whichever suits the model. A conversation outlasts a look at the form. */
  let view = '';
  let chat = null;

  const needsReading = () => Boolean(version || mesh.models.get(name)?.typed);

  async function refresh() {
    name ||= firstName();
    const wanted = `${name} ${version}`;
    if (!name || !needsReading()) return;
    const result = await signatureOf(name, version).catch((error) => (pinned?.outputs ? pinned : { error }));
    if (wanted === `${name} ${version}`) pinned = result;
  }

  function firstName() {
    const models = [...mesh.models.values()];
    return (models.find(({ steps }) => steps) ?? models[0])?.name;
  }

  async function choose(nextName, nextVersion) {
    chat?.close();
    [name, version, pinned, chat, view] = [nextName, nextVersion, null, null, ''];
    remember('try', name, { version });
    draw();
    await refresh();
    draw();
  }

  const viewOf = (model) => (model?.chat ? view || (model.chat === 'messages' ? 'chat' : 'form') : 'form');

  function content(model) {
    if (!model) return empty(`There is no model “${name}”`);
    if (viewOf(model) === 'chat') return (chat ??= chatBox(model, version, draw)).render();
    const signature = needsReading() ? pinned : model;
    if (!signature) return empty('Reading the signature…');
    if (signature.error) return failure(version ? `Could not read version ${version}` : 'Could not read the signature', signature.error);
    // What the user has entered lasts until the signature itself changes.
    const identity = spelled([name, version, ...SIGNATURE.map((key) => signature[key])]);
    if (identity !== formFor) {
      form?.close();
      [form, formFor] = [tryForm(signature, version, draw), identity];
    }
    return form.render();
  }

  function render() {
    if (mesh.models.size === 0) return [heading('Try it'), noModels()];
    name ||= firstName();
    const model = mesh.models.get(name);
    const names = new Set([...mesh.models.keys(), name]);
    return [
      heading('Try it', viewOf(model) === 'chat' ? 'Talk to a model, as a chat client would' : 'Call a model with a form made from its signature',
        model?.chat && segments('View', [['chat', 'Chat'], ['form', 'Form']], viewOf(model), (chosen) => { view = chosen; draw(); }),
        select('try-model', 'Model', [...names].map((each) => [each, each]), name, (chosen) => choose(chosen, '')),
        select('try-version', 'Version', [['', 'Default'], ...(model?.versions ?? []).map((each) => [String(each), `v${each}`])], version, (chosen) => choose(name, chosen))),
      content(model),
    ];
  }

  return { title: 'Try it', render, refresh, close() { form?.close(); chat?.close(); } };
}
