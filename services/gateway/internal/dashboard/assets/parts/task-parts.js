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

export function taskBadge({ state }) {
  const { label = state, tone = 'quiet' } = TASK_STATES.get(state) ?? {};
  return badge(label, tone);
}

export const taskProgress = ({ state, progress }) => gauge(state === 'succeeded' ? 1 : progress ?? 0, TASK_STATES.get(state)?.tone);

export function runTime({ state, started_at: started, finished_at: finished }) {
  if (started && finished) return duration(Date.parse(finished) - Date.parse(started));
  return started && state === 'running' ? since(started) : UNKNOWN;
}

/** Cancel or Retry, whichever the task allows. done gets null, or the failure's title and error. */
export function taskButton(task, done) {
  const { action } = TASK_STATES.get(task.state) ?? {};
  const act = async (event) => {
    // The second click of a double click would undo the first.
    if (event.detail > 1) return;
    const verb = action.toLowerCase();
    done(await post(route`api/tasks/${task.id}/${verb}`).then(() => null, (error) => [`Could not ${verb} ${task.id}`, error]));
  };
  return action && h('button.button.small', { 'aria-label': `${action} ${task.id}`, 'data-action': action, onclick: act }, action);
}
