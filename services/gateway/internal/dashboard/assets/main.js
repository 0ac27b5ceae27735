// Opens the page that the address names, and keeps it current.
//
// A page is a function of {mesh, item, query, draw, width} that returns {title, render, refresh?, close?}.

import { patch } from './lib/dom.js';
import { setKey } from './lib/key.js';
import { here, keep, kept } from './lib/links.js';
import { Mesh } from './lib/mesh.js';
import { gpusPage } from './pages/gpus.js';
import { modelPage } from './pages/model.js';
import { modelsPage } from './pages/models.js';
import { overviewPage } from './pages/overview.js';
import { replicasPage } from './pages/replicas.js';
import { taskPage } from './pages/task.js';
import { tasksPage } from './pages/tasks.js';
import { tryPage } from './pages/try.js';
import { frame, restoreTheme } from './parts/frame.js';
import { forOperators } from './parts/sign-in.js';
import { empty } from './parts/widgets.js';

const POLL_MS = 2000;
const LATE_MS = 1500;

const operatorSections = [
  { path: '', label: 'Overview', page: overviewPage },
  { path: 'models', label: 'Models', page: modelsPage, itemPage: modelPage },
  { path: 'tasks', label: 'Tasks', page: tasksPage, itemPage: taskPage },
  { path: 'replicas', label: 'Replicas', page: replicasPage },
  { path: 'gpus', label: 'GPUs', page: gpusPage },
  { path: 'try', label: 'Try it', page: tryPage, itemPage: tryPage },
];

// A client gets no figures of the mesh, so a model's page is its form.
const clientSections = [
  { path: '', label: 'Try it', page: tryPage, itemPage: tryPage, aliases: ['try', 'models'] },
  { path: 'tasks', label: 'Tasks', page: tasksPage, itemPage: taskPage },
];

const root = document.getElementById('app');
let mesh = new Mesh();
let opened;

const sections = () => (mesh.caller?.role === 'client' ? clientSections : operatorSections);

function missingPage() {
  const closed = !here().item && operatorSections.find(({ path }) => path === here().section);
  if (closed) return { title: closed.label, render: () => forOperators(closed.label, mesh.caller ?? {}, useKey) };
  return { title: 'Not found', render: () => empty('There is no such page', 'Pick one from the bar above.') };
}

const content = () => document.querySelector('main');

function hasSelection() {
  return !getSelection().isCollapsed && !document.activeElement.matches('input, textarea');
}

function draw() {
  document.title = `${opened.page.title} · jetinfer`;
  const asked = document.getElementById('key');
  patch(root, [frame({ mesh, sections: sections(), opened, draw, useKey })]);
  if (!asked) document.getElementById('key')?.focus();
}

// New figures would change or move the text that someone is selecting, so they wait. News of the connection does not.
function drawUpdate() {
  if (!hasSelection() || mesh.error || mesh.late || document.querySelector('.outage, .stale')) draw();
}

function open() {
  opened?.page.close?.();
  const { section: path, item, query } = here();
  const section = sections().find((candidate) => candidate.path === path || candidate.aliases?.includes(path));
  const start = (item ? section?.itemPage : section?.page) ?? missingPage;
  const page = start({ mesh, item, query, draw, width: () => content()?.clientWidth ?? 0 });
  opened = { sections: sections(), section, page, key: (opened?.key ?? 0) + 1 };
  draw();
}

// A frozen gateway refuses nothing, so the page would go on saying Live until its request timed out.
async function sayingIfLate(reading) {
  const timer = setTimeout(() => { mesh.late = true; drawUpdate(); }, LATE_MS);
  await reading.finally(() => { clearTimeout(timer); mesh.late = false; });
}

async function poll() {
  if (!document.hidden) {
    // What a page reads may depend on the models, so the first time it waits for them.
    const first = !mesh.updated;
    await sayingIfLate(Promise.all([mesh.refresh(), !first && !mesh.needsKey && opened.page.refresh?.()]));
    const reopened = opened.sections !== sections();
    if (reopened) open();
    if (reopened || (first && !mesh.needsKey)) await opened.page.refresh?.();
    drawUpdate();
  }
}

// Nothing that was read with the key before may stay.
async function useKey(key) {
  setKey(key);
  mesh = new Mesh();
  open();
  await poll();
}

function nextTurn() {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    if (!document.hidden) setTimeout(resolve, POLL_MS);
  });
}

addEventListener('hashchange', async () => {
  getSelection().removeAllRanges();
  open();
  scrollTo(0, 0);
  content().focus({ preventScroll: true });
  const { page } = opened;
  await page.refresh?.();
  drawUpdate();
  // Back returns to the place that was left, which exists only now.
  if (page === opened.page && kept().scroll) scrollTo(0, kept().scroll);
});
addEventListener('click', ({ target }) => target.closest('a[href^="#"]') && keep({ scroll: scrollY }));
addEventListener('resize', draw);
document.addEventListener('selectionchange', () => root.classList.toggle('paused', hasSelection()));

restoreTheme();
open();
for (;;) {
  await poll().catch(reportError);
  await nextTurn();
}
