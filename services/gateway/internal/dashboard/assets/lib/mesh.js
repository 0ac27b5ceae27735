// The state of the mesh, as the gateway last told it.

import { ApiError, get } from './api.js';
import { naturally } from './format.js';
import { setBroker } from './shell.js';

export const HISTORY_SECONDS = 300;

export class Mesh {
  /** By name. Each has its description, `load` from /api/queues, `backlog` and `revisions`. */
  models = new Map();
  replicas = [];
  gpus = [];
  findings = [];
  /** What the server says in place of findings, if it has none. */
  allClear = null;
  /** Whether the reading that is under way should have ended by now. */
  late = false;
  /** When the figures were last read. It is 0 until then. */
  updated = 0;
  /** Why the last reading failed. The figures are then those of the one before. */
  error = null;
  /** The `name` and `role` of the key. It is null until the gateway has said so, and while it asks for another. */
  caller = null;
  #history = new Map();
  #latest = 0;

  get needsKey() {
    return this.error?.status === 401;
  }

  async refresh() {
    try {
      // A gateway that has lost the broker still answers with what it last knew. The probe needs no key, so it costs none its rate.
      await get('v2/health/ready');
      const { caller, models, state = {} } = await get('api/dashboard', { since: this.#latest });
      const { survey = {}, replicas, gpus, history, broker } = state;
      this.caller = caller;
      if (survey.broker_silent) throw new ApiError('The broker does not answer.', 503);
      this.findings = survey.findings ?? [];
      this.allClear = survey.all_clear ?? null;
      this.replicas = replicas ?? [];
      this.gpus = gpus ?? [];
      this.#join(models.sort((a, b) => naturally(a.name, b.name)), survey.queues ?? []);
      this.#extendHistory(history ?? {});
      setBroker(broker);
      this.updated = Date.now();
      this.error = null;
    } catch (error) {
      this.error = error;
      if (error.status === 401 || error.status === 403) this.caller = null;
      // The gateway that answers next may be another, with another clock.
      this.#latest = 0;
    }
  }

  /** A model's points of the last minutes, oldest first, and the time at which its charts end. */
  history(name) {
    const kept = this.#history.get(name) ?? [];
    const end = kept.at(-1)?.time ?? 0;
    // The last point is up to two seconds older than the figures beside the charts, so they take its place.
    const { load, backlog: waiting } = this.models.get(name) ?? {};
    return { points: kept.length > 0 && waiting !== undefined ? kept.with(-1, { ...load, time: end }) : kept, end };
  }

  #join(models, queues) {
    const loads = new Map(queues.map((load) => [load.model, load]));
    this.models = new Map(models.map((model) => {
      const load = loads.get(model.name) ?? {};
      return [model.name, { ...model, load, backlog: backlog(load), revisions: [] }];
    }));
    for (const replica of this.replicas) {
      for (const revision of revisionsOf(replica)) this.models.get(revision.model)?.revisions.push({ ...revision, replica });
    }
  }

  #extendHistory(added) {
    const known = this.#latest ? this.#history : new Map();
    this.#history = new Map([...this.models.keys()].map((name) => [name, known.get(name) ?? []]));
    for (const [name, columns] of Object.entries(added)) {
      const later = (columns.time ?? []).map((_, i) => Object.fromEntries(Object.entries(columns).map(([key, values]) => [key, values[i]])));
      if (later.length === 0) continue;
      const end = later.at(-1).time;
      const earlier = (known.get(name) ?? []).filter(({ time }) => time >= end - HISTORY_SECONDS && time < later[0].time);
      this.#history.set(name, [...earlier, ...later]);
      this.#latest = Math.max(this.#latest, end);
    }
  }
}

/** Every revision that a process holds, with its model's name. */
export function revisionsOf(replica) {
  return Object.entries(replica.models ?? {}).flatMap(([model, report]) => (report.revisions ?? []).map((revision) => ({ ...revision, model })));
}

// The requests and tasks that have not begun. It is unknown while the queues cannot be read.
const backlog = (load) => (Object.keys(load.lanes ?? {}).length > 0 ? load.waiting : undefined);
