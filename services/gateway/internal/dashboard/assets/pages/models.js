// Every model, to filter and sort.

import { h } from '../lib/dom.js';
import { health } from '../lib/findings.js';
import { naturally, plural } from '../lib/format.js';
import { remember } from '../lib/links.js';
import { modelColumns } from '../parts/model-table.js';
import { empty, heading, noModels, segments, select, table } from '../parts/widgets.js';

const ORDERS = [['ascending', '↑ Up'], ['descending', '↓ Down']];

export function modelsPage({ mesh, query, draw }) {
  const choices = { filter: query.filter ?? '', state: query.state ?? '', sort: query.sort ?? '', order: query.order ?? '' };

  function choose(change) {
    remember('models', '', Object.assign(choices, change));
    draw();
  }

  // Names begin at A, and figures with the greatest.
  function sorting(columns) {
    const column = columns.find(({ title, sortBy }) => sortBy && title === choices.sort) ?? columns[0];
    const usual = column === columns[0] ? 'ascending' : 'descending';
    return { column, order: ORDERS.some(([order]) => order === choices.order) ? choices.order : usual };
  }

  function sortable(column, { column: chosen, order }) {
    const reversed = order === 'ascending' ? 'descending' : 'ascending';
    return !column.sortBy ? column : {
      ...column, sorted: column === chosen && order,
      head: h('button', { 'data-sort': column.title, onclick: () => choose({ sort: column.title, order: column === chosen ? reversed : '' }) }, column.title),
    };
  }

  function render() {
    if (mesh.models.size === 0) return [heading('Models'), noModels()];
    const columns = modelColumns(mesh);
    const sort = sorting(columns);
    const wanted = choices.filter.trim().toLowerCase();
    const all = [...mesh.models.values()];
    const states = [...new Set([...all.map(stateOf), choices.state].filter(Boolean))].sort();
    const models = all
      .filter((model) => (model.name.toLowerCase().includes(wanted) || model.platform === wanted) && (!choices.state || stateOf(model) === choices.state))
      .sort(comparing(sort));
    return [
      heading('Models', `${(wanted || choices.state) && `${models.length} of `}${plural(all.length, 'model')}`,
        h('input', {
          id: 'filter', type: 'search', placeholder: 'Filter by name', 'aria-label': 'Filter by name', value: choices.filter,
          oninput: (event) => choose({ filter: event.target.value }),
        }),
        select('model-state', 'State', [['', 'All'], ...states.map((state) => [state, state])], choices.state, (state) => choose({ state }))),
      // A narrow table has no head to click.
      h('div.toolbar.narrow-only',
        select('model-sort', 'Sort by', columns.filter(({ sortBy }) => sortBy).map(({ title }) => [title, title]), sort.column.title, (title) => choose({ sort: title, order: '' })),
        segments('Order', ORDERS, sort.order, (order) => choose({ order }))),
      h('section.card', models.length > 0 ? table(columns.map((column) => sortable(column, sort)), models, (model) => model.name) : empty('No model matches')),
    ];
  }

  return { title: 'Models', render };
}

const stateOf = (model) => health(model)[0];

// A model without the figure comes last either way.
const comparing = ({ column, order }) => (one, other) => {
  const [a, b] = [column.sortBy(one), column.sortBy(other)];
  if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
  return (typeof a === 'string' ? naturally(a, b) : a - b) * (order === 'ascending' ? 1 : -1);
};
