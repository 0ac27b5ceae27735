// Tasks, a page at a time.

import { get, post } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, plural, since } from '../lib/format.js';
import { keep, kept, link, remember } from '../lib/links.js';
import { command } from '../parts/command.js';
import { runTime, TASK_STATES, taskBadge, taskButtons, taskProgress } from '../parts/task-parts.js';
import { empty, failure, heading, notice, segments, select, table } from '../parts/widgets.js';

const PAGE_SIZE = 50;
/** The gateway may answer with an empty page that is not the last. This many are passed over in one reading. */
const EMPTY_PAGES = 3;

export function tasksPage({ mesh, query, draw }) {
  const filter = { model: query.model ?? '', state: query.state ?? '', order: query.order ?? '' };
  let cursors = kept().cursors ?? [''];
  let listing = null;
  /** The tasks on the screen. While someone points at them, none comes, goes or changes its place. */
  let shown = [];
  let pointing = false;
  let reading = 0;
  let outcome = null;
  let confirming = false;

  async function refresh() {
    const mine = ++reading;
    const result = await list(filter, cursors.at(-1)).catch((error) => ({ ...listing, error }));
    if (mine === reading) listing = result;
  }

  async function show(nextOutcome) {
    [outcome, confirming] = [nextOutcome, false];
    draw();
    await refresh();
    draw();
  }

  function turn(nextCursors) {
    [cursors, listing, shown] = [nextCursors, null, []];
    keep({ cursors });
    show(null);
  }

  function choose(change) {
    remember('tasks', '', Object.assign(filter, change));
    turn(['']);
  }

  function acted(status, failed) {
    const updated = (tasks) => tasks?.map((task) => (task.id === status?.id ? status : task));
    [listing, shown] = [listing && { ...listing, tasks: updated(listing.tasks) }, updated(shown)];
    show(failed && failure(...failed));
  }

  async function retryFailed() {
    [outcome, confirming] = [notice('active', 'Retrying the failed tasks…'), false];
    draw();
    show(await post('api/tasks/retry', { model: filter.model }).then(retries, (error) => failure('Could not retry the failed tasks', error)));
  }

  // The button that confirms appears beside the one that asks, where a second click or Enter does not reach it.
  const retryButtons = () => h('span.actions.retry-all',
    h('button.button', { id: 'retry-failed', 'aria-expanded': String(confirming), onclick: () => { confirming = !confirming; draw(); } }, 'Retry all failed'),
    confirming && h('button.button.primary', { id: 'confirm-retry', onclick: retryFailed }, `Yes, retry those of ${filter.model || 'every model'}`));

  const columns = [
    { title: 'Task', class: 'lead', cell: summary },
    { title: 'State', class: 'double', cell: (task) => h('span', task.unlisted ? { class: 'unlisted', title: 'As it was when it left this list' } : {}, taskBadge(task)) },
    { title: 'Progress', class: 'number double', cell: taskProgress },
    { title: 'Attempts', class: 'number', cell: (task) => count(task.attempts ?? 0) },
    { title: 'Submitted', class: 'number double', cell: (task) => h('time', { title: task.submitted_at }, `${since(task.submitted_at)} ago`) },
    { title: 'Ran for', class: 'number', cell: runTime },
    { title: '', head: h('span.unseen', 'Action'), class: 'number full', cell: (task) => taskButtons(task, draw, acted) },
  ];

  function settle() {
    const listed = new Map(listing?.tasks?.map((task) => [task.id, task]));
    shown = pointing && shown.length > 0 ? shown.map((task) => listed.get(task.id) ?? { ...task, unlisted: true }) : [...listed.values()];
    return shown.length === listed.size && [...listed.keys()].every((id, index) => id === shown[index].id);
  }

  // A finger gives no sign of where it will land next, so after a touch the list holds still until it is told to move.
  function point({ type, pointerType }) {
    pointing = type === 'pointerenter' || pointerType === 'touch';
    draw();
  }

  function rows() {
    if (shown.length > 0) return table(columns, shown, (task) => task.id);
    if (!listing?.tasks) return !listing && empty('Reading the tasks…');
    if (listing.next) return empty('None so far', 'There are more tasks to look through on the next page.');
    if (filter.state || filter.model || cursors.length > 1) return empty(`No ${cursors.length > 1 ? 'more ' : ''}${filter.state} tasks${filter.model && ` of ${filter.model}`}`);
    return empty('No tasks', 'Submit one from ', h('a', { href: link('try') }, 'Try it'), mesh.caller?.role === 'operator' ? [', or with this:', command('jetinfer task submit MODEL')] : '.');
  }

  function pager() {
    const button = (label, target) => h('button.button.small', { id: label.toLowerCase(), 'aria-disabled': !target && 'true', onclick: target && (() => turn(target)) }, label);
    return (cursors.length > 1 || Boolean(listing?.next)) && h('div.pager', h('span.muted', `Page ${cursors.length}`),
      button('Previous', cursors.length > 1 ? cursors.slice(0, -1) : null), button('Next', listing?.next ? [...cursors, listing.next] : null));
  }

  // These float, since anything that appeared above the list would move it.
  const messages = (current) => h('div.floating',
    outcome && h('div.outcome', { role: 'status' }, outcome, h('button.button.small', { id: 'dismiss', onclick: () => { outcome = null; draw(); } }, 'Dismiss')),
    !mesh.error && listing?.error && failure('Could not read the tasks', listing.error),
    !current && h('p.pill', 'The list holds still while you point at it.', h('button', { id: 'catch-up', onclick: () => { shown = []; draw(); } }, 'Show what has changed')));

  function render() {
    const names = new Set([...mesh.models.keys(), filter.model].filter(Boolean));
    const current = settle();
    return [
      heading('Tasks', filter.order ? 'By model, unfinished ones first, then oldest first' : 'The latest to be queued or to finish come first', finder()),
      h('div.toolbar',
        select('task-model', 'Model', [['', 'All'], ...[...names].map((name) => [name, name])], filter.model, (model) => choose({ model })),
        select('task-order', 'Order', [['', 'Newest'], ['model', 'By model']], filter.order, (order) => choose({ order })),
        segments('State', [['', 'All'], ...[...TASK_STATES].map(([state, { label }]) => [state, label])], filter.state, (state) => choose({ state })),
        filter.state === 'failed' && retryButtons()),
      h('section.card.tasks', { onpointerenter: point, onpointerleave: point }, rows(), pager(), messages(current)),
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

// It has one height, with an error or without.
function summary({ id, state, parent, batch, priority, error }) {
  const traits = [parent && 'step', batch && 'line of a batch', priority && `${priority} priority`].filter(Boolean).join(' · ');
  return h('span.task-summary',
    h('a.mono.name', { href: link('tasks', id), title: id }, id),
    h('span', traits && h('span.aside', traits), error && state !== 'cancelled' && h('span.error-text', { title: error }, error)));
}

function retries({ retried, passed_over: passedOver = [] }) {
  const reasons = passedOver.map(({ tasks, reason }) => `Left ${plural(tasks, 'task')}: ${reason}.`).join('\n');
  if (retried > 0) return notice('good', `Queued ${plural(retried, 'failed task')} again`, reasons);
  return reasons ? notice('warn', 'No task was queued', reasons) : notice('quiet', 'There are no failed tasks to retry');
}

function finder() {
  const open = (event) => {
    event.preventDefault();
    location.hash = link('tasks', event.target.elements.task.value.trim());
  };
  return h('form', { onsubmit: open }, h('input', { name: 'task', type: 'search', required: true, placeholder: 'Open a task by its id', 'aria-label': 'Open a task by its id' }));
}
