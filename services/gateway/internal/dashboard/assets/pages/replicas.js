// Every process of the mesh, by host.

import { h } from '../lib/dom.js';
import { count, naturally, plural, since, sum, UNKNOWN } from '../lib/format.js';
import { link } from '../lib/links.js';
import { revisionsOf } from '../lib/mesh.js';
import { deviceName, drainingBadge, revisionState } from '../parts/revision.js';
import { card, empty, heading, shortList, table } from '../parts/widgets.js';

export function replicasPage({ mesh, draw }) {
  const lists = new Map();

  function holdings(replica) {
    const revisions = revisionsOf(replica).sort((a, b) => (a.state === 'serving') - (b.state === 'serving'));
    if (revisions.length === 0) return h('span.muted', UNKNOWN);
    if (!lists.has(replica.id)) lists.set(replica.id, shortList(12, 'versions', draw));
    return [
      h('div.chips', lists.get(replica.id)(revisions, (shown) => shown.map(chip))),
      revisions.filter(({ error }) => error).map(({ model, version, error }) => h('p.error-text', `${model} v${version}: ${error}`)),
    ];
  }

  function devices(replica) {
    const names = new Set(revisionsOf(replica).filter(({ device }) => device).map((revision) => deviceName(revision, mesh)));
    return names.size === 0 ? h('span.muted', UNKNOWN) : [...names].map((name) => h('div', h('a', { href: link('gpus') }, name)));
  }

  const columns = [
    { title: 'Service', class: 'lead fit', cell: (replica) => [h('span.name', { title: replica.id }, replica.service), h('span.aside', `pid ${replica.pid}`), replica.draining && drainingBadge()] },
    { title: 'Models', class: 'full', cell: holdings },
    { title: 'GPU', class: 'double', cell: devices },
    { title: 'Running', class: 'number', cell: (replica) => count(sum(Object.values(replica.models ?? {}), (report) => report.running)) },
    { title: 'Up for', class: 'number', cell: (replica) => since(replica.started) },
  ];

  function render() {
    for (const known of lists.keys()) if (!mesh.replicas.some(({ id }) => id === known)) lists.delete(known);
    const hosts = Map.groupBy(mesh.replicas.toSorted((a, b) => naturally(order(a), order(b))), ({ host }) => host);
    return [
      heading('Replicas', `${plural(mesh.replicas.length, 'service')} on ${plural(hosts.size, 'host')}`),
      hosts.size === 0 && empty('No process has reported yet'),
      [...hosts].map(([host, replicas]) => h('div.host', { key: host }, card(host, table(columns, replicas, ({ id }) => id)))),
    ];
  }

  return { title: 'Replicas', render };
}

const order = ({ host, service, started, id }) => `${host} ${service} ${started} ${id}`;

function chip(revision) {
  const [state, tone] = revisionState(revision);
  return h('a.chip', { key: `${revision.model} ${revision.version} ${revision.revision}`, href: link('models', revision.model), class: tone },
    revision.model, h('span.muted', `v${revision.version}${tone === 'good' ? '' : ` · ${state}`}`));
}
