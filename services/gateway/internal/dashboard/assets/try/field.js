// The control for one input of a model.

import { h } from '../lib/dom.js';
import { bytes, shape } from '../lib/format.js';
import { icon } from '../parts/icons.js';
import { segments } from '../parts/widgets.js';
import { tensorJSON, zeros } from './table.js';

const MOST_PREVIEWS = 8;

export class Field {
  #text = '';
  #files = [];
  #previews = [];
  #dragging = false;

  /** changed is called whenever the user has changed something. */
  constructor(tensor, id, changed) {
    Object.assign(this, { tensor, id, changed });
    this.mode = tensor.datatype === 'BYTES' ? likelyMode(tensor) : 'numbers';
  }

  /** {name} with one of `files`, `text` and `json`, or null for an optional input that is left out. It throws if the input is unusable. */
  value() {
    const { name, optional } = this.tensor;
    const blank = { file: this.#files.length === 0, text: this.#text === '', numbers: this.#text.trim() === '' }[this.mode];
    if (blank && optional) return null;
    if (this.mode === 'text') return { name, text: this.#text };
    if (blank) throw new Error(this.mode === 'file' ? 'Choose a file.' : 'Enter some numbers.');
    return this.mode === 'file' ? { name, files: this.#files } : { name, json: tensorJSON(this.#text, this.tensor) };
  }

  close() {
    for (const url of this.#previews) if (url) URL.revokeObjectURL(url);
  }

  render(problem) {
    const { tensor, id } = this;
    const described = { id, 'aria-invalid': problem && 'true', 'aria-describedby': problem && `${id}-problem` };
    return h('div.field', { key: id, 'data-input': tensor.name, ...(this.mode !== 'numbers' && this.#dropTarget()) },
      h('div.tensor',
        h('label', { for: id }, tensor.name),
        h('span.muted.mono', `${tensor.datatype} ${shape(tensor)}`),
        tensor.optional && h('span.muted', 'optional'),
        h('span.push', this.#tool())),
      this.mode === 'file' ? this.#picker(described) : h('textarea', {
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

  #picker(described) {
    const more = this.#files.length - MOST_PREVIEWS;
    return h('label.drop', { class: this.#dragging && 'dragging' },
      h('input.unseen', { ...described, type: 'file', multiple: true, onchange: (event) => this.#take(event.target.files) }),
      this.#files.length === 0 ? icon('upload') : h('span.files', this.#previews.map((url, index) =>
        h('span.file', url && h('img', { src: url, alt: '' }), this.#files[index].name, h('span.muted', bytes(this.#files[index].size))))),
      h('span.muted', this.#files.length === 0 ? 'Drop a file here, or choose one. Several files are rows.' : `${more > 0 ? `And ${more} more. ` : ''}Drop or choose to replace.`));
  }

  #dropTarget() {
    const drag = (dragging) => (event) => {
      if (!event.dataTransfer.types.includes('Files')) return;
      event.preventDefault();
      const differs = this.#dragging !== dragging;
      this.#dragging = dragging;
      if (event.type === 'drop') this.#take(event.dataTransfer.files);
      else if (differs) this.changed();
    };
    return { ondragover: drag(true), ondragleave: drag(false), ondrop: drag(false) };
  }

  #write(text) {
    this.#text = text;
    this.changed();
  }

  #take(files) {
    this.close();
    this.mode = 'file';
    this.#files = [...files];
    this.#previews = this.#files.slice(0, MOST_PREVIEWS).map((file) => /^image\/(png|jpeg|gif|webp|bmp)$/.test(file.type) && URL.createObjectURL(file));
    this.changed();
  }
}

function likelyMode({ name, content_type: type }) {
  if (type) return /^text\/|json|xml/.test(type) ? 'text' : 'file';
  return /image|photo|picture|audio|video|file/i.test(name) ? 'file' : 'text';
}
