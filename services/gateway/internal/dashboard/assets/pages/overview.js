// What is slow and why, at a glance.

import { h } from '../lib/dom.js';
import { findings, health } from '../lib/findings.js';
import { plural } from '../lib/format.js';
import { link } from '../lib/links.js';
import { graphCards, hasGraph } from '../parts/graph.js';
import { modelColumns } from '../parts/model-table.js';
import { findingNotice, heading, noModels, notice, shortList, table } from '../parts/widgets.js';

const BUSIEST = 8;

export function overviewPage({ mesh, draw, width }) {
  const someFindings = shortList(3, 'findings', draw);
  const someEnsembles = shortList(4, 'ensembles', draw);
  const graphCard = graphCards(mesh, draw, width);

  function render() {
    const models = [...mesh.models.values()];
    const found = findings(mesh);
    const notices = someFindings(found, (shown) => shown.map(findingNotice));
    if (models.length === 0) return [heading('Overview', census(mesh)), h('div.findings', notices), noModels()];
    const ranked = models.toSorted((a, b) => urgency(b) - urgency(a));
    return [
      heading('Overview', census(mesh)),
      h('div.findings', found.length > 0 ? notices : !mesh.error && mesh.allClear && allClear(mesh.allClear)),
      someEnsembles(ranked.filter(hasGraph), (shown) => shown.map(graphCard)),
      h('section.card',
        h('div.card-head', h('h2', 'Models'), models.length > BUSIEST && h('a.push', { href: link('models') }, `All ${models.length} models`)),
        table(modelColumns(mesh), ranked.slice(0, BUSIEST), (model) => model.name)),
    ];
  }

  return { title: 'Overview', render };
}

// Coarse on purpose, so that things do not trade places with every reading.
const urgency = (model) => ({ bad: 2, warn: 2, active: 1, good: 1, quiet: 0 })[health(model)[1]];

function census({ models, replicas, gpus }) {
  const hosts = new Set(replicas.map(({ host }) => host));
  return [plural(models.size, 'model'), plural(hosts.size, 'host'), gpus.length > 0 && plural(gpus.length, 'GPU')].filter(Boolean).join(' · ');
}

function allClear({ kind, title, detail }) {
  return notice(kind === 'unloaded' ? 'quiet' : 'good', title, [detail, kind === 'idle' && [' ', h('a', { href: link('try') }, 'Try a model'), '.']]);
}
