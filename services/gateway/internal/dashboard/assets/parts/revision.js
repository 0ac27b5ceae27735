// How a replica's hold on a revision is shown.

import { badge } from './widgets.js';

const STATES = { serving: ['Serving', 'good'], loading: ['Loading', 'active'], loaded: ['Loaded', 'quiet'], failed: ['Failed', 'bad'] };

/** The state in a word, with its tone. */
export function revisionState({ state, awaits_gpu: awaitsGPU }) {
  return awaitsGPU ? ['Awaits a GPU', 'quiet'] : STATES[state] ?? [state, 'quiet'];
}

export const drainingBadge = () => badge('Draining', 'warn');

/** The name of each GPU that a revision holds, with the start of its UUID, or "CPU". */
export function deviceName({ device }, mesh) {
  if (!device || device === 'cpu') return device ? 'CPU, for lack of a GPU' : 'CPU';
  return device.split(',').map((id) => {
    const gpu = mesh.gpus.find(({ uuid }) => uuid === id);
    return gpu ? `${gpu.name} (${id.slice(0, 12)})` : id;
  }).join(', ');
}
