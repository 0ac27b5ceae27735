// What a model takes and gives: plain values if it is typed, and otherwise tensors.

import { h } from '../lib/dom.js';
import { shape } from '../lib/format.js';
import { card, table } from './widgets.js';

/** schemas are those of the model's OpenAPI document. Until they are read, a typed model shows the tensors that carry its values. */
export function signatureCard({ name: model, version, inputs, outputs, typed }, schemas) {
  const described = typed && schemas && { Input: schemas[`${model}.Input`], Output: schemas[`${model}.Answer`]?.properties.outputs };
  const rows = [...(inputs ?? []).map((tensor) => ({ ...tensor, role: 'Input' })), ...outputs.map((tensor) => ({ ...tensor, role: 'Output' }))];
  const schemaOf = ({ role, name }) => described[role]?.properties?.[name] ?? {};
  const remarks = (row) => [!described && row.content_type, row.optional && 'optional'].filter(Boolean).join(' · ');
  return card(`Signature of version ${version}`, table([
    { title: described ? 'Name' : 'Tensor', class: 'lead', cell: (row) => [h('span.name', row.name), h('span.aside', remarks(row))] },
    { title: 'Role', cell: (row) => row.role },
    ...(described ? [
      { title: 'Type', class: 'double', cell: (row) => h('span.mono', typeName(schemaOf(row))) },
      { title: 'Description', class: 'full', cell: (row) => h('span.muted', schemaOf(row).description) },
    ] : [
      { title: 'Type', cell: (row) => row.datatype },
      { title: 'Shape', class: 'double', cell: (row) => h('span.mono', shape(row)) },
    ]),
  ], rows, ({ role, name }) => `${role} ${name}`));
}

function typeName({ $ref, anyOf, enum: choices, type = 'any', items, nullable }) {
  if ($ref) return $ref.split(/[/.]/).at(-1).replace(/^(Upload|File)$/, 'file');
  if (anyOf) return anyOf.map(typeName).join(' | ');
  if (choices) return choices.map((choice) => (typeof choice === 'string' ? `"${choice}"` : String(choice))).join(' | ');
  return `${items ? `list of ${typeName(items)}` : type}${nullable && type !== 'any' ? ' | null' : ''}`;
}
