// Text to take away: commands, and buttons that copy or save.

import { h } from '../lib/dom.js';
import { aimed } from '../lib/shell.js';

const TOLD_MS = 2000;

/** What was last copied, and what its button says for a moment. */
let told = null;

/** A suggested command. It gets the address of this mesh's broker, unless it is `local`. */
export function command(text, { local = false } = {}) {
  const whole = local ? text : aimed(text);
  return h('span.command', h('code', whole), copyButton(whole));
}

export function copyButton(text, attributes) {
  async function onclick({ currentTarget: { firstChild: label } }) {
    const mine = { text, label: await copy(text) ? 'Copied' : 'Not copied' };
    [told, label.data] = [mine, mine.label];
    setTimeout(() => { if (told === mine) [told, label.data] = [null, 'Copy']; }, TOLD_MS);
  }
  return h('button.button.small.copy', { ...attributes, type: 'button', 'aria-live': 'polite', onclick }, told?.text === text ? told.label : 'Copy');
}

// Only pages from loopback or HTTPS have navigator.clipboard. Neither way selects anything, which would pause the page.
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    document.oncopy = (event) => {
      event.clipboardData.setData('text/plain', text);
      event.preventDefault();
    };
    const copied = document.execCommand('copy');
    document.oncopy = null;
    return copied;
  }
}

/** Saves the text or Blob that content returns, which may be too long to make before it is wanted. */
export function saveButton(label, fileName, content) {
  function onclick() {
    const href = URL.createObjectURL(new Blob([content()], { type: 'application/octet-stream' }));
    Object.assign(document.createElement('a'), { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return h('button.button.small', { type: 'button', 'data-saves': fileName, onclick }, label);
}
