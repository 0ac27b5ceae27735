// What surrounds every page: navigation, the state of the connection, and the theme.

import { h } from '../lib/dom.js';
import { clock } from '../lib/format.js';
import { link } from '../lib/links.js';
import { icon } from './icons.js';
import { signIn, signOut } from './sign-in.js';
import { empty, notice } from './widgets.js';

const THEME_KEY = 'jetinfer.theme';

export function frame({ mesh, sections, opened, draw, useKey }) {
  return [
    h('button.skip', { onclick: () => document.querySelector('main').focus() }, 'Skip to the content'),
    h('header.bar', h('div.bar-inner',
      h('a.brand', { href: link('') }, h('img', { src: 'assets/logo.svg', alt: '', width: 24, height: 24 }), 'jetinfer'),
      h('nav', { 'aria-label': 'Pages' }, !mesh.needsKey && sections.map((section) =>
        h('a', { href: link(section.path), 'aria-current': section === opened.section && 'page' }, section.label))),
      connection(mesh),
      mesh.caller?.name && signOut(mesh.caller, useKey),
      h('button.icon-button', {
        id: 'theme', 'aria-label': `Switch to the ${otherTheme()} theme`, title: `Switch to the ${otherTheme()} theme`,
        onclick: () => { switchTheme(); draw(); },
      }, icon('theme')))),
    h('main', { tabindex: -1 }, mesh.needsKey ? signIn(useKey) : [
      mesh.error && outage(mesh),
      mesh.updated > 0
        ? h('div.page', { key: opened.key, class: (mesh.error || mesh.late) && 'stale' }, opened.page.render())
        : !mesh.error && empty('Reading the mesh…')]),
    h('div.floating.pause', h('p.pill', 'Updates wait while text is selected.', h('button', { onclick: () => { getSelection().removeAllRanges(); draw(); } }, 'Resume'))),
  ];
}

function connection(mesh) {
  if (mesh.needsKey) return h('span.connection.quiet', 'Signed out');
  if (mesh.error) return h('span.connection.bad', 'Disconnected');
  if (!mesh.updated) return h('span.connection.quiet', 'Connecting');
  if (mesh.late) return h('span.connection.warn', 'No answer');
  return h('span.connection.good', h('span.when-live', 'Live'), h('span.when-paused', 'Paused while text is selected'));
}

function outage({ error, updated }) {
  const figures = updated ? `The figures below are from ${clock(updated)}. ` : '';
  return h('div.outage', { role: 'alert' }, notice('bad', error.message, `${figures}This page keeps trying.`));
}

const systemTheme = () => (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');

const otherTheme = () => ((document.documentElement.dataset.theme || systemTheme()) === 'dark' ? 'light' : 'dark');

// Switching back to the system's theme follows the system again.
function switchTheme() {
  const theme = otherTheme() === systemTheme() ? '' : otherTheme();
  document.documentElement.dataset.theme = theme;
  withStorage((storage) => storage.setItem(THEME_KEY, theme));
}

export function restoreTheme() {
  document.documentElement.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? '';
}

// A browser that blocks storage throws, and the choice then lasts as long as the page.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}
