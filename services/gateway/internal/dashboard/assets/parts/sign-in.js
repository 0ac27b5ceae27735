// Asks for a key, and shows whose it is.

import { h } from '../lib/dom.js';
import { hasKey } from '../lib/key.js';
import { command } from './command.js';
import { card, empty, notice } from './widgets.js';

export function signIn(useKey) {
  const submit = (event) => {
    event.preventDefault();
    useKey(event.target.elements.key.value);
  };
  return h('div.page', { key: 'sign-in' }, card('This gateway needs a key', h('form.card-body', { onsubmit: submit },
    hasKey() && h('div', { role: 'alert' }, notice('bad', 'The gateway does not know that key.')),
    h('div.actions',
      h('input', { id: 'key', type: 'password', required: true, autocomplete: 'off', placeholder: 'Key', 'aria-label': 'Key', size: 36 }),
      h('button.button.primary', { id: 'sign-in' }, 'Sign in')),
    h('p.muted', 'It is kept until this tab closes. An operator makes one with ', command('jetinfer key NAME', { local: true })))));
}

/** What a client finds at the address of an operator's page. Another key opens it at the same address. */
export const forOperators = (label, { name }, useKey) => h('section.card', empty(`${label} needs an operator’s key`,
  `The key of ${name} is a client’s, which opens Try it and Tasks. `,
  h('button.button.small', { id: 'other-key', onclick: () => useKey('') }, 'Sign in with another key')));

export const signOut = ({ name, role }, useKey) =>
  h('button.button.small', { id: 'sign-out', title: `Signed in as ${role} ${name}`, onclick: () => useKey('') }, 'Sign out');
