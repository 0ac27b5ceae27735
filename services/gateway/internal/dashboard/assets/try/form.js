// The form for one version of a model, with its answer and its curl command.

import { address, post, route } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { link } from '../lib/links.js';
import { card, empty, failure } from '../parts/widgets.js';
import { Field } from './field.js';
import { body, curl, parameterQuery } from './request.js';
import { Run } from './run.js';
import { TypedField } from './typed-field.js';

/** signature is from signatureOf, or an untyped model's entry in /api/models. version is empty for the default. */
export function tryForm(signature, version, draw) {
  const fields = signature.typed
    ? signature.fields.map((field, index) => new TypedField(field, `input-${index}`, changed))
    : (signature.inputs ?? []).map((tensor, index) => new Field(tensor, `input-${index}`, changed));
  const predict = route`api/models/${signature.name}/predict`;
  let parameters = signature.sequence ? 'sequence_id=try-it\nsequence_start=true' : '';
  let request = read();
  let attempted = false;
  let copyLabel = 'Copy';
  let taskError = null;
  let run = null;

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
    return { values, query, problems, command: problems.size === 0 && curl(address(predict, query), values, signature.streaming || signature.generator) };
  }

  function changed() {
    request = read();
    copyLabel = 'Copy';
    draw();
  }

  // Shows what is wrong with the form, if anything.
  function ready() {
    attempted = true;
    taskError = null;
    draw();
    const [control] = request.problems.keys();
    if (control) document.getElementById(control).focus();
    return !control;
  }

  function submit(event) {
    event.preventDefault();
    if (!ready()) return;
    run?.stop();
    run = new Run(signature, draw);
    run.start(predict, request.query, body(request.values));
    draw();
  }

  async function submitTask(event) {
    if (event.detail > 1 || !ready()) return;
    try {
      location.hash = link('tasks', (await post(route`api/models/${signature.name}/tasks`, request.query, { body: await body(request.values) })).id);
    } catch (error) {
      taskError = error;
      draw();
    }
  }

  // Only pages from loopback or HTTPS have the clipboard.
  async function copy() {
    try {
      await navigator.clipboard.writeText(request.command);
      copyLabel = 'Copied';
    } catch {
      getSelection().selectAllChildren(document.getElementById('curl'));
      copyLabel = document.execCommand('copy') ? 'Copied' : 'Selected';
    }
    draw();
  }

  function form() {
    const problem = (id) => attempted && request.problems.get(id);
    return h('form.card', { onsubmit: submit, onkeydown: (event) => { if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) submit(event); } },
      h('div.card-head', h('h2', 'Request')),
      h('div.card-body',
        signature.doc && h('p.doc', signature.doc),
        fields.map((field) => field.render(problem(field.id))),
        h('details.field', { open: Boolean(signature.sequence || problem('parameters')) || null },
          h('summary', 'Parameters'),
          h('textarea.mono', {
            id: 'parameters', rows: 2, spellcheck: 'false', value: parameters, 'aria-label': 'Parameters', placeholder: 'NAME=VALUE, one a line',
            oninput: (event) => { parameters = event.target.value; changed(); },
          }),
          problem('parameters') && h('p.error-text', { role: 'alert' }, problem('parameters'))),
        taskError && failure('The task was not accepted', taskError),
        h('div.actions',
          h('button.button.primary', { id: 'run', title: 'Ctrl+Enter' }, 'Run'),
          !signature.streaming && !signature.sequence && h('button.button', { id: 'submit-task', type: 'button', onclick: submitTask }, 'Submit as a task'),
          run?.running && h('button.button', { id: 'stop', type: 'button', onclick: () => run.stop() }, 'Stop'))));
  }

  function command() {
    return h('section.card',
      h('div.card-head', h('h2', 'The same call with curl'), request.command && h('button.button.small.push', { id: 'copy', onclick: copy }, copyLabel)),
      h('div.card-body', request.command ? h('pre', { id: 'curl', tabindex: 0 }, request.command) : h('p.muted', 'It appears once the request is complete.')));
  }

  return {
    render: () => h('div.columns.bench', { key: `${signature.name} ${version}` },
      h('div.stack', form(), command()),
      h('div.stack', run?.render() ?? card('Answer', empty('Nothing sent yet', 'Run the request to see its outputs and timings.')))),
    close() {
      run?.stop();
      for (const field of fields) field.close();
    },
  };
}
