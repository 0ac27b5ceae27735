// What the list of tasks and a task's own page share.

import { post, route } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { duration, since, UNKNOWN } from '../lib/format.js';
import { badge, gauge } from './widgets.js';

export const TASK_STATES = new Map([
  ['queued', { label: 'Queued', tone: 'quiet', action: 'Cancel' }],
  ['running', { label: 'Running', tone: 'active', action: 'Cancel' }],
  ['succeeded', { label: 'Succeeded', tone: 'good' }],
  ['failed', { label: 'Failed', tone: 'bad', action: 'Retry' }],
  ['cancelled', { label: 'Cancelled', tone: 'quiet', action: 'Retry' }],
]);

/** The ids of the tasks whose action has yet to be answered. */
const acting = new Set();

export function taskBadge({ state }) {
  const { label = state, tone = 'quiet' } = TASK_STATES.get(state) ?? {};
  return badge(label, tone);
}

export const taskProgress = ({ state, progress }) => gauge(state === 'succeeded' ? 1 : progress ?? 0, TASK_STATES.get(state)?.tone);

export function runTime({ state, started_at: started, finished_at: finished }) {
  if (started && finished) return duration(Date.parse(finished) - Date.parse(started));
  return started && state === 'running' ? since(started) : UNKNOWN;
}

/** Why a task that has failed or been cancelled cannot be retried by itself, if that is so. */
export function whyNoRetry({ state, parent, batch }) {
  if (TASK_STATES.get(state)?.action !== 'Retry') return null;
  if (parent) return 'A step runs again when its ensemble\'s task is retried.';
  return batch ? 'A line of a batch runs again only in a new batch.' : null;
}

/**
 * Cancel or Retry, whichever the task allows. Each has its own place and element, so a second click or Enter cannot undo the first.
 * done gets the task's new status, or else null and the failure's title and error.
 */
export function taskButtons(task, draw, done) {
  const { id, state } = task;
  const action = !whyNoRetry(task) && TASK_STATES.get(state)?.action;
  async function onclick({ detail: clicks }) {
    if (clicks > 1 || acting.has(id)) return;
    const verb = action.toLowerCase();
    acting.add(id);
    draw();
    const outcome = await post(route`api/tasks/${id}/${verb}`).then((status) => [status], (error) => [null, [`Could not ${verb} ${id}`, error]]);
    acting.delete(id);
    done(...outcome);
  }
  return h('span.task-buttons', action && h('button.button.small', {
    key: action, 'aria-label': `${action} ${id}`, 'aria-disabled': acting.has(id) && 'true', 'data-action': action, onclick,
  }, action));
}
