// Tasks, a page at a time.

import { get, post } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, plural, since } from '../lib/format.js';
import { link, remember } from '../lib/links.js';
import { runTime, TASK_STATES, taskBadge, taskButton, taskProgress } from '../parts/task-parts.js';
import { empty, failure, heading, notice, segments, select, table } from '../parts/widgets.js';

const PAGE_SIZE = 50;
/** The gateway may answer with an empty page that is not the last. This many are passed over in one reading. */
const EMPTY_PAGES = 3;

export function tasksPage({ mesh, query, draw }) {
  const filter = { model: query.model ?? '', state: query.state ?? '', order: query.order ?? '' };
  let cursors = [''];
  let listing = null;
  let reading = 0;
  let outcome = null;
  let confirming = false;

  async function refresh() {
    const mine = ++reading;
    const result = await list(filter, cursors.at(-1)).catch((error) => ({ ...listing, error }));
    if (mine === reading) listing = result;
  }

  async function show(nextOutcome) {
    outcome = nextOutcome;
    confirming = false;
    draw();
    await refresh();
    draw();
  }

  function turn(nextCursors) {
    cursors = nextCursors;
    show(null);
  }

  function choose(change) {
    remember('tasks', '', Object.assign(filter, change));
    listing = null;
    turn(['']);
  }

  async function retryFailed(event) {
    if (event.detail > 1) return;
    confirming = !confirming;
    draw();
    if (confirming) return;
    show(await post('api/tasks/retry', { model: filter.model }).then(
      ({ retried }) => h('div', { role: 'status' }, notice('good', `Queued ${plural(retried, 'failed task')} again`)),
      (error) => failure('Could not retry the failed tasks', error)));
  }

  const columns = [
    { title: 'Task', class: 'lead', cell: (task) => [h('a.mono.name', { href: link('tasks', task.id) }, task.id), task.parent && h('span.aside', 'step'), task.error && h('p.error-text.brief', task.error)] },
    { title: 'State', class: 'double', cell: taskBadge },
    { title: 'Progress', class: 'number double', cell: taskProgress },
    { title: 'Attempts', class: 'number', cell: (task) => count(task.attempts ?? 0) },
    { title: 'Submitted', class: 'number', cell: (task) => h('time', { title: task.submitted_at }, `${since(task.submitted_at)} ago`) },
    { title: 'Ran for', class: 'number', cell: runTime },
    { title: '', head: h('span.unseen', 'Action'), class: 'number', cell: (task) => taskButton(task, (failed) => show(failed && failure(...failed))) },
  ];

  function rows() {
    if (!listing?.tasks) return !listing && empty('Reading the tasks…');
    if (listing.tasks.length > 0) return table(columns, listing.tasks, (task) => task.id);
    if (listing.next) return empty('None so far', 'There are more tasks to look through on the next page.');
    if (filter.state || filter.model || cursors.length > 1) return empty(`No ${cursors.length > 1 ? 'more ' : ''}${filter.state} tasks${filter.model && ` of ${filter.model}`}`);
    return empty('No tasks', 'Submit one from ', h('a', { href: link('try') }, 'Try it'), ', or with ', h('code', 'jetinfer task submit'), '.');
  }

  function pager() {
    const button = (label, target) => h('button.button.small', { id: label.toLowerCase(), 'aria-disabled': !target && 'true', onclick: target && (() => turn(target)) }, label);
    return (cursors.length > 1 || Boolean(listing?.next)) && h('div.pager', h('span.muted', `Page ${cursors.length}`),
      button('Previous', cursors.length > 1 ? cursors.slice(0, -1) : null), button('Next', listing?.next ? [...cursors, listing.next] : null));
  }

  function render() {
    const names = new Set([...mesh.models.keys(), filter.model].filter(Boolean));
    return [
      heading('Tasks', filter.order ? 'By model, unfinished ones first, then oldest first' : 'The latest to be queued or to finish come first', finder()),
      h('div.toolbar',
        select('task-model', 'Model', [['', 'All'], ...[...names].map((name) => [name, name])], filter.model, (model) => choose({ model })),
        select('task-order', 'Order', [['', 'Newest'], ['model', 'By model']], filter.order, (order) => choose({ order })),
        segments('State', [['', 'All'], ...[...TASK_STATES].map(([state, { label }]) => [state, label])], filter.state, (state) => choose({ state })),
        filter.state === 'failed' && h('button.button.push', {
          id: 'retry-failed', class: confirming && 'primary', onclick: retryFailed, onblur: () => { confirming = false; },
        }, confirming ? `Yes, retry those of ${filter.model || 'every model'}` : 'Retry all failed')),
      outcome,
      !mesh.error && listing?.error && failure('Could not read the tasks', listing.error),
      h('section.card', rows(), pager()),
    ];
  }

  return { title: 'Tasks', render, refresh };
}

async function list(filter, cursor) {
  let page = { tasks: [], next: cursor };
  for (let n = 0; n === 0 || (n <= EMPTY_PAGES && page.tasks.length === 0 && page.next); n++) {
    page = await get('api/tasks', { ...filter, order: filter.order || 'newest', limit: PAGE_SIZE, cursor: page.next });
  }
  return page;
}

function finder() {
  const open = (event) => {
    event.preventDefault();
    location.hash = link('tasks', event.target.elements.task.value.trim());
  };
  return h('form', { onsubmit: open }, h('input', { name: 'task', type: 'search', required: true, placeholder: 'Open a task by its id', 'aria-label': 'Open a task by its id' }));
}
