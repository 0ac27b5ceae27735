// The control for one input of a typed model.

import { h } from '../lib/dom.js';
import { spelled } from '../parts/outputs.js';
import { segments } from '../parts/widgets.js';
import { Picker } from './picker.js';

const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

export class TypedField {
  #text;
  /** An index into choices. */
  #chosen;
  #picker;

  /** schema describes the input in JSON, and part in a multipart form. changed and entry are as for Field. */
  constructor({ name, schema, part, required, example }, id, changed, entry = {}) {
    Object.assign(this, { name, schema, required, id, changed: () => changed(this), example: example ?? schema.example });
    this.kind = kindOf(schema, part);
    this.choices = (schema.enum ?? [false, true]).filter((choice) => choice !== null);
    /** What is sent: the control's `value`, `null`, or for `default` nothing. An empty text is none of the others. */
    this.modes = [!required && ['default', 'Default'], ['value', 'Value'], schema.nullable && ['null', 'Null']].filter(Boolean);
    [this.mode] = this.modes.find(([mode]) => mode === entry.mode) ?? this.modes[0];
    this.#text = entry.text ?? '';
    this.#chosen = this.choices.indexOf(entry.choice ?? schema.default);
    if (this.kind === 'file' || this.kind === 'files') {
      this.#picker = new Picker(this.kind === 'files' ? 'It takes several.' : '', () => { this.mode = 'value'; }, this.changed, entry.files);
    }
  }

  /** As Field's. */
  entry() {
    return { text: this.#text, files: this.#picker?.files, choice: this.choices[this.#chosen], mode: this.mode };
  }

  /** As Field's. `list` marks files that are a list, and `noForm` a value that only JSON can say. */
  value() {
    const { name, kind } = this;
    if (this.mode === 'default') return null;
    if (this.mode === 'null') return { name, json: 'null', noForm: true };
    if (kind === 'text') return { name, text: this.#text };
    if (kind === 'choice') return this.#choice();
    if (this.#picker) return this.#files();
    return { name, json: kind === 'json' ? checkedJSON(this.#text.trim()) : checkedNumber(this.#text.trim()) };
  }

  #choice() {
    if (this.#chosen < 0) throw new Error('Choose a value.');
    const choice = this.choices[this.#chosen];
    return typeof choice === 'string' ? { name: this.name, text: choice, noForm: choice === '' } : { name: this.name, json: spelled(choice) };
  }

  #files() {
    const { files } = this.#picker;
    if (files.length === 0) throw new Error('Choose a file.');
    if (files.length > 1 && this.kind === 'file') throw new Error('Choose only one file.');
    return { name: this.name, files, list: this.kind === 'files' };
  }

  close() {
    this.#picker?.close();
  }

  render(problem) {
    const { name, id, schema, modes } = this;
    return h('div.field', { key: id, 'data-input': name, class: this.mode !== 'value' && 'unsent', ...this.#picker?.dropTarget() },
      h('div.tensor',
        h('label', { for: id }, name),
        h('span.muted.mono', schema.format ?? schema.type ?? (this.#picker ? 'file' : 'JSON')),
        schema.default !== undefined && h('span.muted', `default ${spelled(schema.default).slice(0, 60)}`),
        h('span.push.actions',
          this.kind === 'json' && this.example !== undefined
            && h('button.button.small', { type: 'button', onclick: () => this.#write(spelled(this.example)) }, 'Fill with an example'),
          modes.length > 1 && segments(`Send as ${name}`, modes, this.mode, (mode) => { this.mode = mode; this.changed(); }))),
      schema.description && h('p.muted.doc', schema.description),
      this.#control({ id, 'aria-invalid': problem && 'true', 'aria-describedby': problem && `${id}-problem` }),
      problem && h('p.error-text', { id: `${id}-problem`, role: 'alert' }, problem));
  }

  #control(described) {
    if (this.#picker) return this.#picker.render(described);
    if (this.kind === 'choice') {
      const onchange = (event) => { this.#chosen = Number(event.target.value); this.mode = 'value'; this.changed(); };
      return h('select', { ...described, onchange },
        h('option', { value: '-1', disabled: true, selected: this.#chosen < 0 }, 'Choose…'),
        this.choices.map((choice, index) =>
          h('option', { value: String(index), selected: index === this.#chosen }, typeof choice === 'string' ? choice : spelled(choice))));
    }
    const hint = this.example ?? '';
    const typed = {
      ...described, spellcheck: 'false', value: this.#text, placeholder: typeof hint === 'string' && this.kind !== 'json' ? hint : hint && spelled(hint),
      oninput: (event) => this.#write(event.target.value),
    };
    return this.kind === 'number' ? h('input.mono', typed) : h('textarea', { ...typed, rows: 2, class: this.kind === 'json' && 'mono' });
  }

  #write(text) {
    this.#text = text;
    this.mode = text === '' && this.kind !== 'text' && !this.required ? 'default' : 'value';
    this.changed();
  }
}

function kindOf(schema, part) {
  if (part.format === 'binary') return 'file';
  if (part.items?.format === 'binary') return 'files';
  if (schema.enum || schema.type === 'boolean') return 'choice';
  if (schema.type === 'integer' || schema.type === 'number') return 'number';
  return schema.type === 'string' ? 'text' : 'json';
}

// Both return what was typed, since JavaScript's numbers would round a long integer.
function checkedNumber(text) {
  const number = text.replace(/^\+/, '').replace(/^(-?)\./, (_, sign) => `${sign}0.`);
  if (!JSON_NUMBER.test(number)) throw new Error(text ? `“${text.slice(0, 40)}” is not a number.` : 'Enter a number.');
  return number;
}

function checkedJSON(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    if (!text) throw new Error('Enter some JSON.');
    // The browser's message has no line for a text that is wrong from its start, as a table with a header is.
    const cause = /^[[{"]/.test(text) ? error.message : `line 1 is “${text.split('\n')[0].slice(0, 40)}”, but a list begins with [ and a record with {.`;
    throw new Error(`This is not valid JSON: ${cause}`);
  }
  return text;
}
