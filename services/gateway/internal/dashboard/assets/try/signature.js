// What the form needs to know of one version of a model.

import { get, route } from '../lib/api.js';
import { spelled } from '../parts/outputs.js';

/**
 * It is like an entry of /api/models, and for a typed model also has `doc` and `fields`. version is empty for the default.
 * known is an earlier result. Finding that it still holds takes one request, which matters to a key with a rate.
 */
export async function signatureOf(name, version, known) {
  const api = await get('openapi.json', { model: name, version });
  const source = spelled(api);
  if (source === known?.source) return known;
  const path = version ? route`v2/models/${name}/versions/${version}` : route`v2/models/${name}`;
  const [metadata, config] = await Promise.all([get(path), get(`${path}/config`)]);
  const predict = api.paths[`/api/models/${name}/predict`].post;
  const answers = predict.responses[200].content;
  const streaming = !answers['application/json'];
  return {
    ...metadata, source, streaming, generator: !streaming && 'text/event-stream' in answers, sequence: Boolean(config.sequence_batching),
    ...(predict['x-typed'] && { typed: true, doc: predict.description, fields: fieldsOf(metadata, predict, api.components.schemas) }),
  };
}

// The order is the metadata's, since an object puts keys that look like numbers first.
function fieldsOf({ name: model, inputs }, predict, schemas) {
  const { properties, required = [] } = schemas[`${model}.Input`];
  const example = new Map(Object.entries(predict.requestBody.content['application/json'].example ?? {}));
  return (inputs ?? []).map(({ name }) =>
    ({ name, schema: properties[name], part: schemas[`${model}.Form`].properties[name], required: required.includes(name), example: example.get(name) }));
}
