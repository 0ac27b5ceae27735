// One task, and its result.

import { get, route } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';
import { link } from '../lib/links.js';
import { saveButton } from '../parts/command.js';
import { outputsView, spelled } from '../parts/outputs.js';
import { runTime, taskBadge, taskButtons, taskProgress, whyNoRetry } from '../parts/task-parts.js';
import { empty, facts, failure, heading, modelLink, notice } from '../parts/widgets.js';
import { signatureOf } from '../try/signature.js';

const TIMES = { submitted_at: 'Submitted', due_at: 'Due', started_at: 'Started', finished_at: 'Finished', expires_at: 'Kept until' };

export function taskPage({ mesh, item: id, draw }) {
  const outputs = outputsView(id, draw);
  let task = null;
  let result = null;
  /** That of the version which ran the task. It is {} if that version is gone. */
  let signature = null;
  let reading = 0;
  let readError = null;
  let actionFailure = null;

  async function refresh() {
    if (signature) return;
    const mine = ++reading;
    try {
      const status = await get(route`api/tasks/${id}`);
      if (mine !== reading) return;
      task = status;
      if (task.state === 'succeeded') {
        result ??= await get(route`api/tasks/${id}/result`);
        signature = await signatureFor(task, mesh.models.get(task.model));
      }
      readError = null;
    } catch (error) {
      readError = error;
    }
  }

  async function acted(status, failed) {
    [task, actionFailure] = [status ?? task, failed];
    draw();
    await refresh();
    draw();
  }

  function render() {
    const problem = readError && failure('Could not read the task', readError);
    if (!task) return problem ?? empty('Reading the task…');
    return [
      heading([h('span.mono', id), taskBadge(task)], h('a', { href: link('tasks', '', { model: task.model }) }, `All tasks of ${task.model}`), taskButtons(task, draw, acted)),
      !mesh.error && problem,
      actionFailure && failure(...actionFailure),
      ending(task),
      facts('card details', [
        ['Model', [modelLink(task.model), h('span.aside', `v${task.version}`)]],
        ['Progress', taskProgress(task)], ['Attempts', count(task.attempts ?? 0)], ['Ran for', runTime(task)],
        ...Object.entries(TIMES).map(([field, label]) => task[field] && [label, new Date(task[field]).toLocaleString()]),
        task.priority && ['Priority', task.priority],
        task.client && ['Submitted by', task.client],
        task.key && ['Idempotency key', task.key],
        task.parent && ['Step of', h('a.mono', { href: link('tasks', task.parent) }, task.parent)],
        task.batch && ['Line of the batch', h('span.mono', task.batch)],
        whyNoRetry(task) && ['Retry', whyNoRetry(task)],
      ]),
      signature && h('section.card',
        h('div.card-head', h('h2', 'Result'), h('span.push', saveButton('Save as JSON', `${id}.json`, () => `${spelled(result)}\n`))),
        outputs(result.outputs, signature)),
    ];
  }

  return { title: id, render, refresh };
}

// A result outlasts its version, and a key's right to its model.
async function signatureFor({ model: name, version }, model) {
  if (model?.version === version) return model;
  return signatureOf(name, version).catch((error) => ([403, 404].includes(error.status) ? {} : Promise.reject(error)));
}

// A cancelled task has an error too, which says who gave it up.
function ending(task) {
  const { state, attempts, error, code } = task;
  if (state === 'cancelled') return h('div.ending', notice('quiet', attempts ? 'Cancelled after it had begun' : 'Cancelled before it began', task.parent && error));
  if (state === 'failed') return failure(attempts ? 'The last attempt failed' : 'It failed before it began', task);
  const title = state === 'queued' ? 'The last attempt failed, and another will follow' : 'An earlier attempt failed';
  return error && h('div.ending', notice('warn', title, error, code && h('code', code)));
}
