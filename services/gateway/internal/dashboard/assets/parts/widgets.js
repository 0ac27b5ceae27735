// Small pieces that several pages share. A tone is good, active, warn, bad or quiet.

import { h } from '../lib/dom.js';
import { percent, UNKNOWN } from '../lib/format.js';
import { link } from '../lib/links.js';
import { command } from './command.js';
import { icon } from './icons.js';

export const heading = (title, subtitle, ...actions) =>
  h('div.heading', h('div.heading-text', h('h1', title), subtitle && h('p.muted', subtitle)), h('div.actions', actions));

export const card = (title, ...content) => h('section.card', h('div.card-head', h('h2', title)), content);

export const badge = (text, tone) => h('span.badge', { class: tone }, text);

export const modelLink = (name) => h('a.name', { href: link('models', name) }, name);

export const empty = (title, ...explanation) => h('div.empty', h('p.empty-title', title), explanation.length > 0 && h('p.muted', explanation));

export const noModels = () => h('section.card', empty('No models yet',
  'Write one and push it, and it appears here by itself.', command('jetinfer init my-model', { local: true }), command('jetinfer push my-model')));

export const notice = (tone, title, detail, aside) =>
  h('div.notice', { class: tone }, icon(tone), h('div.notice-text', h('p.notice-title', title), detail && h('p.notice-detail', detail)), aside);

/** Shows an ApiError, or a task that has `code`. */
export const failure = (title, { message, error, code }) =>
  h('div.failure', { role: 'alert' }, notice('bad', title, message ?? error, code && h('code', code)));

export function findingNotice({ key, tone, models, title, detail, command: remedy }) {
  return h('div.finding', { key }, notice(tone, models.length > 0 ? h('a', { href: link('models', models[0]) }, title) : title, detail,
    remedy && h('span.remedy', 'Add a replica', command(remedy))));
}

export const meter = (share, tone) => h('span.meter', { class: tone, 'aria-hidden': 'true' }, h('span', { style: { width: percent(Math.min(share ?? 0, 1)) } }));

export const gauge = (share, tone) => (share === undefined ? UNKNOWN : h('span.gauge', meter(share, tone), h('span', percent(share))));

/** Pairs of a label and a value. A pair that is false is left out. */
export const facts = (kind, pairs) => h('dl', { class: kind }, pairs.map((pair) => pair && h('div', h('dt', pair[0]), h('dd', pair[1]))));

/**
 * columns have a title, cell(row), and perhaps a class and a head that replaces the title.
 * On a narrow screen, each row becomes a block with the titles as labels.
 */
export function table(columns, rows, key) {
  return h('table',
    h('thead', h('tr', columns.map((column) =>
      h('th', { scope: 'col', class: column.class, 'aria-sort': column.sorted }, column.head ?? column.title)))),
    h('tbody', rows.map((row) => h('tr', { key: key(row), 'data-row': key(row) }, columns.map((column) =>
      h('td', { class: column.class, 'data-label': column.title }, column.cell(row)))))));
}

/** options are pairs of a value and a label. */
export function select(id, label, options, chosen, choose) {
  return h('label.select', h('span', label), h('select', { id, onchange: (event) => choose(event.target.value) },
    options.map(([value, text]) => h('option', { key: value, value, selected: value === chosen }, text))));
}

export function segments(label, options, chosen, choose) {
  return h('div.segments', { role: 'group', 'aria-label': label }, options.map(([value, text]) =>
    h('button', { type: 'button', 'data-value': value, 'aria-pressed': String(value === chosen), onclick: () => choose(value) }, text)));
}

/** Shows the first items of a long list, and a button for the rest. It remembers whether that was pressed. */
export function shortList(limit, noun, draw) {
  let all = false;
  return (items, show) => [
    show(all ? items : items.slice(0, limit)),
    items.length > limit && h('button.more', { onclick: () => { all = !all; draw(); } }, all ? 'Show fewer' : `Show all ${items.length} ${noun}`),
  ];
}
