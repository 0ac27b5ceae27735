import { h } from '../lib/dom.js';

const CIRCLE = 'M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z';
const PATHS = {
  good: `${CIRCLE}M5.5 8.2l1.8 1.8 3.2-3.8`,
  active: `${CIRCLE}M8 7.5v3.7M8 5v.01`,
  warn: 'M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01',
  bad: `${CIRCLE}M8 4.8v3.7M8 11v.01`,
  quiet: `${CIRCLE}M5.25 8h5.5`,
  theme: `${CIRCLE}M8 1.75v12.5M8 5l4.5-1.2M8 8l6-1.6M8 11l6-1.6`,
  upload: 'M8 10.5v-8M5 5.5l3-3 3 3M2.5 10.5v3h11v-3',
};

/** A decoration. What it means is also said in words. */
export const icon = (name) => h('svg.icon', { viewBox: '0 0 16 16', 'aria-hidden': 'true' }, h('path', { d: PATHS[name] }));
