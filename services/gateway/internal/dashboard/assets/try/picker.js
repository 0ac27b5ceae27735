// A place to drop or choose files, with previews of pictures.

import { h } from '../lib/dom.js';
import { bytes } from '../lib/format.js';
import { icon } from '../parts/icons.js';

const MOST_PREVIEWS = 8;

export class Picker {
  files = [];
  #previews = [];
  #dragging = false;

  /** several says what more than one file means, and is empty if only one is taken. picked is called with new files, and changed after any change. */
  constructor(several, picked, changed, files = []) {
    Object.assign(this, { several, picked, changed });
    this.#hold(files);
  }

  close() {
    for (const url of this.#previews) if (url) URL.revokeObjectURL(url);
  }

  /** attributes are for the file control. */
  render(attributes) {
    const more = this.files.length - MOST_PREVIEWS;
    return h('label.drop', { class: this.#dragging && 'dragging' },
      h('input.unseen', { ...attributes, type: 'file', multiple: Boolean(this.several), onchange: (event) => this.#take(event.target.files) }),
      this.files.length === 0 ? icon('upload') : h('span.files', this.#previews.map((url, index) =>
        h('span.file', url && h('img', { src: url, alt: '' }), this.files[index].name, h('span.muted', bytes(this.files[index].size))))),
      h('span.muted', this.files.length === 0 ? `Drop a file here, or choose one. ${this.several}` : `${more > 0 ? `And ${more} more. ` : ''}Drop or choose to replace.`));
  }

  /** The listeners that let an element take dropped files. */
  dropTarget() {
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

  #hold(files) {
    this.close();
    this.files = files;
    this.#previews = this.files.slice(0, MOST_PREVIEWS).map((file) => /^image\/(png|jpeg|gif|webp|bmp)$/.test(file.type) && URL.createObjectURL(file));
  }

  #take(files) {
    this.#hold([...files]);
    this.picked();
    this.changed();
  }
}
