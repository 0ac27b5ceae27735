// The outputs of a stream, put together as its responses come. Each response is looked at once.

import { isFile, textJoiner } from '../lib/bytes.js';
import { declaredType, leaves, overflows } from '../parts/outputs.js';

export class Gathering {
  #signature;
  #outputs = new Map();
  #responses = 0;
  #values = null;
  /** By name, the pieces of each output that is one text. They have its exact bytes. */
  sources = new Map();
  ended = false;

  constructor(signature) {
    this.#signature = signature;
  }

  add(outputs) {
    for (const [name, piece] of Object.entries(outputs ?? {})) {
      if (!this.#outputs.has(name)) this.#outputs.set(name, new Output(this.#signature, name, this.#responses > 0));
      const output = this.#outputs.get(name);
      output.add(piece);
      if (output.text === null) this.sources.delete(name);
      else this.sources.set(name, output.pieces);
      if (!output.held) this.#values = null;
    }
    this.#responses++;
  }

  end() {
    [this.ended, this.#values] = [true, null];
  }

  /** The outputs by name. It is the same object until there is something new to show. */
  get values() {
    return this.#values ??= Object.fromEntries([...this.#outputs].map(([name, output]) => [name, output.value(this.ended)]));
  }
}

class Output {
  pieces = [];
  /** It is null once the pieces have turned out not to be one text. */
  text = '';
  /** What is shown until the stream ends, once there is more than a page shows. Drawing then costs no more as it grows. */
  held = null;
  #size = { values: 0, characters: 0 };
  #join;

  constructor(signature, name, late) {
    const type = signature.typed ? 'application/octet-stream' : declaredType(signature, name);
    Object.assign(this, { typed: signature.typed, late, pictures: type.startsWith('image/') });
    this.#join = textJoiner(type);
  }

  add(piece) {
    this.pieces.push(piece);
    const elements = this.typed ? [piece] : [piece].flat(Infinity);
    if (this.text !== null) {
      const more = elements.length === 1 && !this.pictures ? this.#join(elements[0]) : null;
      this.text = more === null ? null : this.text + more;
    }
    for (const leaf of leaves(piece)) {
      this.#size.values++;
      this.#size.characters += this.pictures || isFile(leaf) ? 0 : String(leaf).length;
    }
  }

  // One text if the pieces are that, and otherwise their list. One that comes only once and late, such as a count of tokens, is no list.
  value(ended) {
    if (this.held && !ended) return this.held;
    if (this.late && this.pieces.length === 1) return this.pieces[0];
    const value = this.text ?? [...this.pieces];
    if (overflows(this.text === null ? this.#size : { characters: this.text.length })) this.held = value;
    return value;
  }
}
