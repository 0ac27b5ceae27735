// A model's versions side by side, and what its shadow has shown.

import { h } from '../lib/dom.js';
import { stateLabel, versionLoad } from '../lib/findings.js';
import { count, duration, percent, rate, sum, UNKNOWN } from '../lib/format.js';
import { link } from '../lib/links.js';
import { badge, card, empty, facts, gauge, table } from './widgets.js';

export function versionsCard(model) {
  const weights = model.traffic ?? { [model.version]: 1 };
  const total = sum(Object.values(weights), Number);
  const rows = model.versions.map(Number).toReversed().map((version) => ({ ...versionLoad(model, version), version }));
  const serving = ({ version }) => model.revisions.filter((revision) => revision.version === version && revision.state === 'serving');
  const isShadow = (version) => model.load.shadow?.version === version;
  // A shadow's copies are counted in its own card.
  const calls = (row, figure) => (isShadow(row.version) && !row.rate ? UNKNOWN : rate(figure));
  const traffic = ({ version }) => (isShadow(version) ? badge('Shadow', 'quiet') : gauge((weights[version] ?? 0) / total, 'active'));
  const tryLink = ({ version }) => h('a.name', { href: link('try', model.name, { version }), title: 'Try this version' }, `v${version}`);
  return card('Versions', table([
    { title: 'Version', class: 'lead', cell: (row) => [tryLink(row), row.state && h('span.aside', badge(...stateLabel(row.state)))] },
    { title: 'Default traffic', class: 'number double', cell: traffic },
    { title: 'Rate', class: 'number', cell: (row) => calls(row, row.rate) },
    { title: 'Errors', class: 'number', cell: (row) => calls(row, row.error_rate) },
    { title: 'p50', class: 'number', cell: (row) => duration(row.latency_p50_ms) },
    { title: 'p99', class: 'number', cell: (row) => duration(row.latency_p99_ms) },
    { title: 'Compute', class: 'number', cell: (row) => duration(row.compute_ms) },
    rows.some((row) => row.cache_hits !== undefined) && { title: 'Cached', class: 'number', cell: (row) => (row.rate ? percent(row.cache_hits) : UNKNOWN) },
    { title: 'Replicas', class: 'number', cell: (row) => count(serving(row).length) },
  ].filter(Boolean), rows, ({ version }) => String(version)));
}

export function shadowCard({ load: { shadow } }) {
  if (!shadow) return null;
  const errors = Object.entries(shadow.errors).map(([code, n]) => `${count(n)} ${code}`).join(', ');
  const latency = ({ p50_ms: p50, p99_ms: p99 }) => [duration(p50), p99 > 0 && h('span.aside', `p99 ${duration(p99)}`)];
  return h('div', { id: 'shadow' }, card(`Shadow: version ${shadow.version}`,
    facts('tiles', [
      ['Compared', count(shadow.compared)],
      ['Agreed', agreement(shadow)],
      ['Failed', [count(shadow.failed), errors && h('span.aside', errors)]],
      ['Dropped', count(shadow.dropped)],
      ['Real latency', latency(shadow.real_latency)],
      ['Shadow latency', latency(shadow.shadow_latency)],
    ]),
    shadow.compared === 0 ? empty('Nothing has been compared yet') : table([
      { title: 'Output', class: 'lead', cell: ([name]) => h('span.name', name) },
      { title: 'Agreed', class: 'number', cell: ([, output]) => agreement(output) },
      { title: 'Largest difference', class: 'number double', cell: ([, output]) => String(output.max_difference || UNKNOWN) },
    ], Object.entries(shadow.outputs), ([name]) => name)));
}

// It is rounded down, so that only full agreement reads 100%.
const agreement = ({ agreed, compared }) => (compared ? `${Math.floor((1000 * agreed) / compared) / 10}%` : UNKNOWN);
