// Pages describe what they show with h(), and patch() changes only what differs. Strings always become text nodes.

const SVG = 'http://www.w3.org/2000/svg';
const described = new WeakMap();

/**
 * Describes an element, such as h('a.button.primary', {href}, 'Run'). The attributes may be left out. Among them,
 * `key` identifies it among its siblings, `on...` are listeners, `style` is an object, and `value` and `selected` set the control.
 */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split('.');
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  return new Description(tag, { ...attributes, class: [...classes, attributes.class].filter(Boolean).join(' ') || null }, content);
}

class Description {
  constructor(tag, { key, ...attributes }, children) {
    Object.assign(this, { tag, key, attributes, children });
  }
}

/** Makes the children of parent match content. null, undefined and false hold their place, so that siblings keep their elements. */
export function patch(parent, content) {
  const existing = new Map([...parent.childNodes].map((node) => [described.get(node)?.identity, node]));
  const nodes = identify(content, '').map(([identity, item]) => {
    const node = existing.get(identity) ?? create(parent, item);
    existing.delete(identity);
    if (item instanceof Description) update(node, item, described.get(node)?.attributes ?? {});
    else if (node.data !== String(item)) node.data = item;
    described.set(node, { identity, attributes: item.attributes });
    return node;
  });
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  arrange(parent, nodes);
}

function identify(content, path) {
  return content.flatMap((item, index) => {
    if (item === null || item === undefined || item === false) return [];
    if (Array.isArray(item)) return identify(item, `${path}${index}/`);
    return [[`${path}${item.key === undefined ? index : `=${item.key}`} ${item.tag}`, item]];
  });
}

function create(parent, item) {
  if (!(item instanceof Description)) return document.createTextNode('');
  return item.tag === 'svg' || parent.namespaceURI === SVG ? document.createElementNS(SVG, item.tag) : document.createElement(item.tag);
}

function update(element, { attributes, children }, before) {
  patch(element, children);
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (value === before[name]) continue;
    if (name.startsWith('on') || name === 'selected') element[name] = value ?? null;
    else if (name === 'style') restyle(element, value ?? {}, before.style ?? {});
    else if (name === 'value') element.value === value || (element.value = value);
    else if (value === null || value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? '' : value);
  }
}

function restyle(element, style, before) {
  for (const name of Object.keys({ ...before, ...style })) {
    if (style[name] !== before[name]) element.style.setProperty(name, style[name] ?? '');
  }
}

// Moving an element drops its focus, so the others move around the one that has it.
function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
