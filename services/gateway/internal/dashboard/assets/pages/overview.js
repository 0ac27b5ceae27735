// What is slow and why, at a glance.

import { h } from '../lib/dom.js';
import { findings } from '../lib/findings.js';
import { plural, sum } from '../lib/format.js';
import { link } from '../lib/links.js';
import { ensembleCard, hasGraph } from '../parts/graph.js';
import { modelColumns } from '../parts/model-table.js';
import { findingNotice, heading, noModels, notice, shortList, table } from '../parts/widgets.js';

const BUSIEST = 8;

export function overviewPage({ mesh, draw, width }) {
  const someFindings = shortList(3, 'findings', draw);
  const someEnsembles = shortList(4, 'ensembles', draw);

  function render() {
    const models = [...mesh.models.values()];
    if (models.length === 0) return [heading('Overview', census(mesh)), noModels()];
    const found = findings(mesh);
    const ranked = models.toSorted((a, b) => urgency(b) - urgency(a));
    return [
      heading('Overview', census(mesh)),
      h('div.findings', found.length > 0 ? someFindings(found, (shown) => shown.map(findingNotice)) : !mesh.error && allClear(models)),
      someEnsembles(ranked.filter(hasGraph), (shown) => shown.map((model) => ensembleCard(model, mesh, width()))),
      h('section.card',
        h('div.card-head', h('h2', 'Models'), models.length > BUSIEST && h('a.push', { href: link('models') }, `All ${models.length} models`)),
        table(modelColumns(mesh), ranked.slice(0, BUSIEST), (model) => model.name)),
    ];
  }

  return { title: 'Overview', render };
}

// Coarse on purpose, so that things do not trade places with every reading.
function urgency({ load, backlog }) {
  if (load.bottleneck?.saturated || load.error_rate > 0 || (backlog > 0 && (load.busy >= 0.9 || !load.replicas))) return 2;
  return load.rate > 0 || load.in_flight > 0 || load.running > 0 ? 1 : 0;
}

function census({ models, replicas, gpus }) {
  const hosts = new Set(replicas.map(({ host }) => host));
  return [plural(models.size, 'model'), plural(hosts.size, 'host'), gpus.length > 0 && plural(gpus.length, 'GPU')].filter(Boolean).join(' · ');
}

function allClear(models) {
  if (models.some((model) => model.backlog === undefined)) {
    return notice('warn', 'The queues cannot be read', 'The broker does not say what is waiting, so backlogs are unknown.');
  }
  if (sum(models, urgency) > 0) return notice('good', 'Everything is keeping up', 'No model is saturated or failing.');
  return notice('good', 'Ready, and idle', ['No requests in the last seconds. ', h('a', { href: link('try') }, 'Try a model'), '.']);
}
