// What a model has read and written. The figures are those of its entry in /api/queues.

import { count, duration, rate } from '../lib/format.js';
import { card, facts, table } from './widgets.js';

export const tokenFigures = ({ tokens, running }) => facts('card tiles tokens', [
  ['Running', count(running)],
  ['Tokens in', rate(tokens.input_rate)],
  ['Tokens out', rate(tokens.output_rate)],
  ['Tokens out, one stream', rate(tokens.stream_rate || undefined)],
  ['First token, p50', duration(tokens.first_token_p50_ms)],
  ['First token, p99', duration(tokens.first_token_p99_ms)],
]);

export const tokensByKey = ({ keys }) => keys.length > 0 && card('Tokens so far', table([
  { title: 'Key', class: 'lead', cell: ({ key }) => key || 'No key' },
  { title: 'In', class: 'number', cell: ({ input }) => count(input) },
  { title: 'Out', class: 'number', cell: ({ output }) => count(output) },
], keys, ({ key }) => `key ${key}`));
