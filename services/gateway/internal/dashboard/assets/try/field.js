// The control for one input tensor.

import { h } from '../lib/dom.js';
import { shape } from '../lib/format.js';
import { segments } from '../parts/widgets.js';
import { Picker } from './picker.js';
import { tensorJSON, zeros } from './table.js';

export class Field {
  #text;
  #picker;

  /** changed is called with the field whenever the user has changed something. entry is that of an earlier field of this name. */
  constructor(tensor, id, changed, { text = '', files, mode } = {}) {
    Object.assign(this, { tensor, name: tensor.name, id, changed: () => changed(this) });
    this.mode = tensor.datatype === 'BYTES' ? ['text', 'file'].find((each) => each === mode) ?? likelyMode(tensor) : 'numbers';
    this.#text = text;
    this.#picker = new Picker('Several files are rows.', () => { this.mode = 'file'; }, this.changed, files);
  }

  /** What the user has entered. */
  entry() {
    return { text: this.#text, files: this.#picker.files, mode: this.mode };
  }

  /** {name} with one of `files`, `text` and `json`, or null for an optional input that is left out. It throws if the input is unusable. */
  value() {
    const { name, optional } = this.tensor;
    const blank = { file: this.#picker.files.length === 0, text: this.#text === '', numbers: this.#text.trim() === '' }[this.mode];
    if (blank && optional) return null;
    if (this.mode === 'text') return { name, text: this.#text };
    if (blank) throw new Error(this.mode === 'file' ? 'Choose a file.' : 'Enter some numbers.');
    return this.mode === 'file' ? { name, files: this.#picker.files } : { name, json: tensorJSON(this.#text, this.tensor) };
  }

  close() {
    this.#picker.close();
  }

  render(problem) {
    const { tensor, id } = this;
    const described = { id, 'aria-invalid': problem && 'true', 'aria-describedby': problem && `${id}-problem` };
    return h('div.field', { key: id, 'data-input': tensor.name, ...(this.mode !== 'numbers' && this.#picker.dropTarget()) },
      h('div.tensor',
        h('label', { for: id }, tensor.name),
        h('span.muted.mono', `${tensor.datatype} ${shape(tensor)}`),
        tensor.optional && h('span.muted', 'optional'),
        h('span.push', this.#tool())),
      this.mode === 'file' ? this.#picker.render(described) : h('textarea', {
        ...described, class: this.mode === 'numbers' && 'mono', rows: 4, spellcheck: 'false', value: this.#text,
        placeholder: this.mode === 'numbers' ? 'Paste numbers: JSON, or rows from a spreadsheet' : 'Type some text',
        oninput: (event) => this.#write(event.target.value),
      }),
      problem && h('p.error-text', { id: `${id}-problem`, role: 'alert' }, problem));
  }

  #tool() {
    if (this.mode !== 'numbers') {
      return segments(`Give ${this.tensor.name} as`, [['text', 'Text'], ['file', 'File']], this.mode, (mode) => { this.mode = mode; this.changed(); });
    }
    const example = zeros(this.tensor);
    return example && h('button.button.small', { type: 'button', onclick: () => this.#write(example) }, 'Fill with zeros');
  }

  #write(text) {
    this.#text = text;
    this.changed();
  }
}

function likelyMode({ name, content_type: type }) {
  if (type) return /^text\/|json|xml/.test(type) ? 'text' : 'file';
  return /image|photo|picture|audio|video|file/i.test(name) ? 'file' : 'text';
}
