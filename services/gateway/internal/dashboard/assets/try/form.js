// The form for one version of a model, with its answer and its curl command.

import { address, post, route } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { link } from '../lib/links.js';
import { copyButton, saveButton } from '../parts/command.js';
import { card, empty, failure, notice } from '../parts/widgets.js';
import { Field } from './field.js';
import { body, curl, parameterQuery, sameRequest } from './request.js';
import { Run } from './run.js';
import { TypedField } from './typed-field.js';

/**
 * signature is from signatureOf, or an untyped model's entry in /api/models. version is empty for the default.
 * draft has what was entered into the model's earlier forms: `entries` by input, and `parameters`. The form keeps it current.
 * Its `submission` is the latest task: the `request` and idempotency `key`, and then an `id` or an `error`.
 */
export function tryForm(signature, version, draft, draw) {
  const fields = (signature.typed ? signature.fields : signature.inputs ?? []).map((input, index) =>
    new (signature.typed ? TypedField : Field)(input, `input-${index}`, changed, draft.entries.get(input.name)));
  const predict = route`api/models/${signature.name}/predict`;
  let parameters = draft.parameters || (signature.sequence ? 'sequence_id=try-it\nsequence_start=true' : '');
  let request = read();
  let attempted = false;
  let run = null;
  let runFor = null;

  // Problems are by the id of their control.
  function read() {
    const problems = new Map();
    const attempt = (id, readValue) => {
      try {
        return readValue();
      } catch (error) {
        problems.set(id, error.message);
        return null;
      }
    };
    const values = fields.map((field) => attempt(field.id, () => field.value())).filter(Boolean);
    const query = { version, ...attempt('parameters', () => parameterQuery(parameters)) };
    return { values, query, problems, curl: problems.size === 0 && curl(address(predict, query), values, signature.streaming || signature.generator) };
  }

  function changed(field) {
    if (field) draft.entries.set(field.name, field.entry());
    else draft.parameters = parameters;
    const next = read();
    if (!sameRequest(next, request)) request = next;
    draw();
  }

  // Shows what is wrong with the form, if anything.
  function ready() {
    attempted = true;
    draw();
    const [control] = request.problems.keys();
    if (control) document.getElementById(control).focus();
    return !control;
  }

  const isRunning = () => Boolean(run?.running) && sameRequest(runFor, request);

  const isSubmitting = () => Boolean(draft.submission) && !draft.submission.id && !draft.submission.error;

  function submit(event) {
    event.preventDefault();
    if (isRunning() || !ready()) return;
    run?.stop();
    [run, runFor] = [new Run(signature, draw), request];
    run.start(predict, request.query, body(request.values));
    draw();
  }

  async function submitTask({ currentTarget: button, detail: clicks }) {
    if (clicks > 1 || isSubmitting() || !ready()) return;
    // A submission whose answer was lost may have made a task, which its key finds again.
    const { submission } = draft;
    const repeats = submission?.error && sameRequest(submission.request, request);
    const mine = { request, key: repeats ? submission.key : `try-it-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}` };
    draft.submission = mine;
    draw();
    try {
      const options = { body: await body(mine.request.values), headers: { 'Idempotency-Key': mine.key } };
      mine.id = (await post(route`api/models/${signature.name}/tasks`, mine.request.query, options)).id;
    } catch (error) {
      mine.error = error;
    }
    // Whoever has gone on to another page or request stays there, and finds the task in the form.
    if (mine.id && button.isConnected && mine.request === request) location.hash = link('tasks', mine.id);
    else draw();
  }

  function submitted() {
    const { id, error } = draft.submission ?? {};
    if (error) return failure(error.status === 0 ? 'The task may not have arrived. Submitting it again makes no second one.' : 'The task was not accepted', error);
    return id && h('div', { role: 'status' }, notice('good', 'Submitted', h('a.mono', { href: link('tasks', id) }, id)));
  }

  function form() {
    const problem = (id) => attempted && request.problems.get(id);
    return h('form.card', { onsubmit: submit, onkeydown: (event) => { if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) submit(event); } },
      h('div.card-head', h('h2', 'Request')),
      h('div.card-body',
        signature.doc && h('p.doc', signature.doc),
        fields.map((field) => field.render(problem(field.id))),
        h('details.field', { open: Boolean(signature.sequence || draft.parameters !== undefined) || null },
          h('summary', 'Parameters'),
          h('textarea.mono', {
            id: 'parameters', rows: 2, spellcheck: 'false', value: parameters, 'aria-label': 'Parameters', placeholder: 'NAME=VALUE, one a line',
            oninput: (event) => { parameters = event.target.value; changed(); },
          }),
          problem('parameters') && h('p.error-text', { role: 'alert' }, problem('parameters'))),
        h('div.actions',
          h('button.button.primary', { id: 'run', title: 'Ctrl+Enter', 'aria-disabled': isRunning() && 'true' }, 'Run'),
          !signature.streaming && !signature.sequence && h('button.button', {
            id: 'submit-task', type: 'button', 'aria-disabled': isSubmitting() && 'true', onclick: submitTask,
          }, isSubmitting() ? 'Submitting…' : 'Submit as a task'),
          run?.running && h('button.button.push', { id: 'stop', type: 'button', onclick: () => run.stop() }, 'Stop')),
        submitted()));
  }

  function command() {
    const { line, attachments = [] } = request.curl || {};
    return h('section.card',
      h('div.card-head', h('h2', 'The same call with curl'), line && copyButton(line, { id: 'copy', class: 'push' })),
      h('div.card-body', line ? h('pre', { id: 'curl', tabindex: 0 }, line) : h('p.muted', 'It appears once the request is complete.'),
        attachments.length > 0 && h('p.omission', 'Long values are read from files. Run it in their folder.',
          attachments.map(({ name, text }) => saveButton(`Save ${name}`, name, () => text)))));
  }

  return {
    render: () => h('div.columns.bench', { key: `${signature.name} ${version}` },
      h('div.stack', form(), command()),
      h('div.stack', run?.render(!sameRequest(runFor, request)) ?? card('Answer', empty('Nothing sent yet', 'Run the request to see its outputs and timings.')))),
    stop: () => run?.stop(),
    close() {
      run?.stop();
      for (const field of fields) field.close();
    },
  };
}
