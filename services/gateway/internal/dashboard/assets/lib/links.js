// The addresses of the pages. They are fragments, so the gateway serves one page and any prefix works.

/** link('models', name) or link('tasks', '', {state: 'failed'}). */
export function link(section, item = '', query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${section}${item && `/${encodeURIComponent(item)}`}${search && `?${search}`}`;
}

/** The arguments of link() that lead to the page that is open. */
export function here() {
  const [, section, item, search] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return { section, item: decodeURIComponent(item), query };
  } catch {
    return { section, item, query };
  }
}

/** Makes a page's choices part of its address, without opening it anew. */
export function remember(...target) {
  history.replaceState(history.state, '', link(...target));
}

/** Keeps what is not for sharing with this visit to the page, for Back and a reload. */
export function keep(state) {
  history.replaceState({ ...kept(), ...state }, '');
}

export const kept = () => history.state ?? {};
