// Picks a model and a version to call.

import { remember } from '../lib/links.js';
import { spelled } from '../parts/outputs.js';
import { empty, failure, heading, noModels, segments, select } from '../parts/widgets.js';
import { chatBox } from '../try/chat.js';
import { tryForm } from '../try/form.js';
import { signatureOf } from '../try/signature.js';

const SIGNATURE = ['inputs', 'outputs', 'streaming', 'generator', 'sequence', 'doc', 'fields'];
const MOST_BENCHES = 10;

/** For each mesh, which is to say for each key, the benches of the models last tried, the latest last. They outlast the page. */
const benchesOf = new WeakMap();

/** A bench is all that was entered for one model, and what came back. */
function takeBench(benches, name) {
  const bench = benches.get(name) ?? {
    name, version: '', draft: { entries: new Map() }, form: null, formFor: '', chat: null,
    /** The signature of a chosen version or a typed model, which /api/models does not have, or why it could not be read. */
    pinned: null,
    /** 'chat' or 'form', or empty for whichever suits the model. */
    view: '',
  };
  benches.delete(name);
  benches.set(name, bench);
  if (benches.size > MOST_BENCHES) {
    const [oldest] = benches.values();
    oldest.form?.close();
    benches.delete(oldest.name);
  }
  return bench;
}

export function tryPage({ mesh, item, query, draw }) {
  const benches = benchesOf.get(mesh) ?? new Map();
  benchesOf.set(mesh, benches);
  let bench = [...benches.values()].at(-1);
  if (item) take(item, query.version ?? '');
  else if (bench) remember('try', bench.name, { version: bench.version });

  function take(name, version) {
    stop();
    bench = takeBench(benches, name);
    if (version !== undefined && version !== bench.version) Object.assign(bench, { version, pinned: null });
  }

  function takeFirst() {
    const models = [...mesh.models.values()];
    if (!bench && models.length > 0) take((models.find(({ steps }) => steps) ?? models[0]).name);
  }

  function stop() {
    bench?.form?.stop();
    bench?.chat?.stop();
  }

  const needsReading = ({ name, version }) => Boolean(version || mesh.models.get(name)?.typed);

  async function refresh() {
    takeFirst();
    if (!bench || !needsReading(bench)) return;
    const [mine, { name, version, pinned }] = [bench, bench];
    const result = await signatureOf(name, version, pinned).catch((error) => (pinned?.outputs ? pinned : { error }));
    if (mine.version === version) mine.pinned = result;
  }

  async function choose(name, version) {
    take(name, version);
    remember('try', name, { version: bench.version });
    draw();
    await refresh();
    draw();
  }

  const viewOf = (model) => (model?.chat ? bench.view || (model.chat === 'messages' ? 'chat' : 'form') : 'form');

  function content(model) {
    const { name, version } = bench;
    if (!model) return empty(`There is no model “${name}”`);
    if (viewOf(model) === 'chat') return (bench.chat ??= chatBox(draw)).render(model, version);
    const signature = needsReading(bench) ? bench.pinned : model;
    if (!signature) return empty('Reading the signature…');
    if (signature.error) return failure(version ? `Could not read version ${version}` : 'Could not read the signature', signature.error);
    const identity = spelled([version, ...SIGNATURE.map((key) => signature[key])]);
    if (identity !== bench.formFor) {
      bench.form?.close();
      Object.assign(bench, { form: tryForm(signature, version, bench.draft, draw), formFor: identity });
    }
    return bench.form.render();
  }

  function render() {
    if (mesh.models.size === 0) return [heading('Try it'), noModels()];
    takeFirst();
    const { name, version } = bench;
    const model = mesh.models.get(name);
    const names = new Set([...mesh.models.keys(), name]);
    return [
      heading('Try it', viewOf(model) === 'chat' ? 'Talk to a model, as a chat client would' : 'Call a model with a form made from its signature',
        model?.chat && segments('View', [['chat', 'Chat'], ['form', 'Form']], viewOf(model), (chosen) => { bench.view = chosen; draw(); }),
        select('try-model', 'Model', [...names].map((each) => [each, each]), name, choose),
        select('try-version', 'Version', [['', 'Default'], ...(model?.versions ?? []).map((each) => [String(each), `v${each}`])], version, (chosen) => choose(name, chosen))),
      content(model),
    ];
  }

  return { title: 'Try it', render, refresh, close: stop };
}
