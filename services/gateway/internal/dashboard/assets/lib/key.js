// The key that the gateway asks for. It lasts as long as the tab.

const ITEM = 'jetinfer.key';

// A browser that blocks storage throws, and the key then lasts as long as the page.
function withSession(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

let key = withSession((storage) => storage.getItem(ITEM)) ?? '';

export const hasKey = () => key !== '';

/** The headers that show the key, if there is one. A header cannot hold every character of a mistyped one. */
export const keyHeaders = () => (key ? { Authorization: `Bearer ${key.replace(/[^ -~]/g, '?')}` } : {});

/** An empty key forgets the one before. */
export function setKey(next) {
  key = next.trim();
  withSession((storage) => (key ? storage.setItem(ITEM, key) : storage.removeItem(ITEM)));
}
