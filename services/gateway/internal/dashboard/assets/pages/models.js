// Every model, to filter and sort.

import { h } from '../lib/dom.js';
import { plural } from '../lib/format.js';
import { remember } from '../lib/links.js';
import { modelColumns } from '../parts/model-table.js';
import { empty, heading, noModels, table } from '../parts/widgets.js';

export function modelsPage({ mesh, query, draw }) {
  const choices = { filter: query.filter ?? '', sort: query.sort ?? '' };

  function choose(change) {
    remember('models', '', Object.assign(choices, change));
    draw();
  }

  function sortable(column) {
    const chosen = column.title === choices.sort;
    return !column.figure ? column : {
      ...column, sorted: chosen && 'descending',
      head: h('button', { onclick: () => choose({ sort: chosen ? '' : column.title }) }, column.title),
    };
  }

  function render() {
    if (mesh.models.size === 0) return [heading('Models'), noModels()];
    const columns = modelColumns(mesh).map(sortable);
    const figure = columns.find((column) => column.sorted)?.figure ?? (() => 0);
    const wanted = choices.filter.trim().toLowerCase();
    const models = [...mesh.models.values()]
      .filter(({ name, platform }) => name.toLowerCase().includes(wanted) || platform === wanted)
      .sort((a, b) => (figure(b) ?? 0) - (figure(a) ?? 0));
    return [
      heading('Models', `${wanted && `${models.length} of `}${plural(mesh.models.size, 'model')}`, h('input', {
        id: 'filter', type: 'search', placeholder: 'Filter by name', 'aria-label': 'Filter by name', value: choices.filter,
        oninput: (event) => choose({ filter: event.target.value }),
      })),
      h('section.card', models.length > 0 ? table(columns, models, (model) => model.name) : empty(`No model matches “${choices.filter}”`)),
    ];
  }

  return { title: 'Models', render };
}
