// Each GPU's memory, and who holds it.

import { h } from '../lib/dom.js';
import { bytes, count, percent, plural, sum, UNKNOWN } from '../lib/format.js';
import { command } from '../parts/command.js';
import { badge, card, empty, facts, heading, modelLink, table } from '../parts/widgets.js';

const COLOURS = 6;

export function gpusPage({ mesh }) {
  function render() {
    const waiting = [...mesh.models.values()].filter((model) => model.revisions.some((revision) => revision.awaits_gpu));
    return [
      heading('GPUs', plural(mesh.gpus.length, 'device')),
      mesh.gpus.length === 0
        ? h('section.card', empty('No GPUs', 'No process of this mesh reports an NVIDIA device. This says what a host lacks:', command('jetinfer doctor', { local: true })))
        : h('div.columns', mesh.gpus.map((gpu) => device(gpu, mesh))),
      waiting.length > 0 && card('Awaiting a turn', h('div.card-body',
        h('p.muted', 'These have given up their GPU, and get one back when they have work.'), h('div.chips', waiting.map(({ name }) => h('span.chip.quiet', modelLink(name)))))),
    ];
  }

  return { title: 'GPUs', render };
}

function device(gpu, mesh) {
  const { memory_total_bytes: total, memory_used_bytes: used, power_watts: power, temperature_celsius: temperature } = gpu;
  const holders = (gpu.holders ?? []).map((holder, index) => ({ ...holder, index, colour: `series-${index % COLOURS}` }));
  const reserved = sum(holders, (holder) => holder.reserved_bytes);
  const segment = (size, colour, title) => h('span', { class: colour, title, style: { width: `${(size / total) * 100}%` } });
  const memory = (label, size, ...parts) =>
    h('div.memory', h('p', h('span.muted', label), h('span', `${bytes(size)} of ${bytes(total)}`)), h('div.memory-bar', { 'aria-hidden': 'true' }, parts));
  return h('section.card.gpu', { key: `${gpu.host} ${gpu.uuid}` },
    h('div.card-head', h('h2', gpu.name), h('span.muted', gpu.host), h('span.muted.mono.push', { title: gpu.uuid }, gpu.uuid.slice(0, 12))),
    facts('tiles', [
      ['Utilization', percent(gpu.utilization)],
      ['Power', power === undefined ? UNKNOWN : `${count(power)} W`],
      ['Temperature', temperature === undefined ? UNKNOWN : `${count(temperature)} °C`],
    ]),
    h('div.card-body',
      memory('Reserved', reserved, holders.map((holder) => segment(holder.reserved_bytes, holder.colour, holder.model))),
      memory('In use, by any process', used, segment(used ?? 0, 'quiet'))),
    holders.length === 0 ? empty('No model holds this GPU') : table([
      { title: 'Held by', class: 'lead', cell: (holder) => [h('span.swatch', { class: holder.colour }), modelLink(holder.model), h('span.aside', `v${holder.version}`), holder.exclusive && badge('Exclusive', 'quiet')] },
      { title: 'Replica', cell: (holder) => owner(holder, mesh) },
      { title: 'Reserved', class: 'number', cell: (holder) => bytes(holder.reserved_bytes) },
    ], holders, (holder) => holder.index));
}

function owner(holder, mesh) {
  const replica = mesh.replicas.find(({ id }) => id === holder.replica);
  return replica ? `pid ${replica.pid}` : holder.replica;
}
