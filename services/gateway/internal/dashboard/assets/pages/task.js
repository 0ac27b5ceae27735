// One task, and its result.

import { get, route } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';
import { link } from '../lib/links.js';
import { outputs } from '../parts/outputs.js';
import { runTime, taskBadge, taskButton, taskProgress } from '../parts/task-parts.js';
import { card, empty, facts, failure, heading, modelLink } from '../parts/widgets.js';

const TIMES = { submitted_at: 'Submitted', due_at: 'Due', started_at: 'Started', finished_at: 'Finished', expires_at: 'Kept until' };

export function taskPage({ mesh, item: id, draw }) {
  let task = null;
  let result = null;
  let readError = null;
  let actionFailure = null;

  async function refresh() {
    if (result) return;
    try {
      task = await get(route`api/tasks/${id}`);
      if (task.state === 'succeeded') result = outputs((await get(route`api/tasks/${id}/result`)).outputs, mesh.models.get(task.model));
      readError = null;
    } catch (error) {
      readError = error;
    }
  }

  async function acted(failed) {
    actionFailure = failed;
    await refresh();
    draw();
  }

  function render() {
    const problem = readError && failure('Could not read the task', readError);
    if (!task) return problem ?? empty('Reading the task…');
    return [
      heading([h('span.mono', id), taskBadge(task)], h('a', { href: link('tasks', '', { model: task.model }) }, `All tasks of ${task.model}`), taskButton(task, acted)),
      !mesh.error && problem,
      actionFailure && failure(...actionFailure),
      task.error && failure('The last attempt failed', task),
      facts('card details', [
        ['Model', [modelLink(task.model), h('span.aside', `v${task.version}`)]],
        ['Progress', taskProgress(task)], ['Attempts', count(task.attempts ?? 0)], ['Ran for', runTime(task)],
        ...Object.entries(TIMES).map(([field, label]) => task[field] && [label, new Date(task[field]).toLocaleString()]),
        task.client && ['Submitted by', task.client],
        task.key && ['Idempotency key', task.key],
        task.parent && ['Step of', h('a.mono', { href: link('tasks', task.parent) }, task.parent)],
      ]),
      result && card('Result', result),
    ];
  }

  return { title: id, render, refresh };
}
