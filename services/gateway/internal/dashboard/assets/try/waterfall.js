// When each step of a request waited and computed.

import { h } from '../lib/dom.js';
import { duration } from '../lib/format.js';

const length = (timing) => timing.queue_ms + timing.compute_ms;

export function waterfall(timings) {
  const end = Math.max(...timings.map((timing) => timing.start_ms + length(timing))) || 1;
  const share = (ms) => `${(ms / end) * 100}%`;
  const rows = timings.toSorted((a, b) => Boolean(a.step) - Boolean(b.step) || a.start_ms - b.start_ms);
  return h('section.card',
    h('div.card-head', h('h2', 'Timings'), h('span.legend.push', h('span.waited', 'Queue and transport'), h('span.active', 'Compute'))),
    h('ol.waterfall', rows.map((timing) => {
      const split = `${duration(timing.queue_ms)} in the queue and in transport, ${duration(timing.compute_ms)} of compute`;
      return h('li', { class: !timing.step && 'whole', title: `${timing.model} v${timing.version}: ${split}` },
        h('span.waterfall-step', timing.step ?? timing.model),
        h('span.waterfall-track', { role: 'img', 'aria-label': split },
          h('span.waited', { style: { 'margin-left': share(timing.start_ms), width: share(timing.queue_ms) } }),
          h('span.active', { style: { width: share(timing.compute_ms) } })),
        h('span.number', duration(length(timing))));
    })));
}
