// What the page knows, and its calls to the gateway.

const POLL_MS = 1500;
const PATIENCE_MS = 8000;
const KEY_ITEM = "llm-gateway admin key";
export const INCIDENTS_PER_PAGE = 25;
export const SHORT_ID_CHARS = 12;

export const view = {
  status: null,
  incidents: [],
  heard: null,
  trouble: null, // { locked, message } while the gateway refuses us or cannot be reached
  filters: {},
  filtersShown: {}, // those that `incidents` answers
  limit: INCIDENTS_PER_PAGE,
  unfolded: new Set(),
  records: new Map(), // by id, incidents whose record is open: they stay, whatever arrives after them
  copied: null, // the id of the record on the clipboard
  pending: new Set(), // buttons that are at work
  notes: new Map(), // by backend, what its last check found or why an action failed
  announcement: "", // for screen readers
  draw() {},
};

export function toggle(key) {
  if (!view.unfolded.delete(key)) view.unfolded.add(key);
  view.draw();
}

export function signIn(key) {
  sessionStorage.setItem(KEY_ITEM, key);
  refresh();
}

/** The address is relative, so the page works under a proxy's path prefix. */
export async function call(path, init) {
  const key = sessionStorage.getItem(KEY_ITEM);
  const response = await fetch(`admin/${path}`, { headers: key ? { authorization: `Bearer ${key}` } : {}, ...init });
  const body = await response.json();
  if (response.ok) return body;
  const locked = [401, 403].includes(response.status);
  // How to send a key is this page's business; that the config lacks one is the reader's.
  const wantsKey = locked && !body.error.message.includes("auth.admin_key");
  const message = !wantsKey ? body.error.message : key ? "That key was refused." : "Enter it below.";
  throw Object.assign(new Error(message), { locked });
}

/** A request id overrules the other filters. Its start is enough, unless that is also a whole id. */
async function findIncidents({ request_id: id, ...others }, init) {
  const query = id ? { request_id: id.slice(0, SHORT_ID_CHARS) } : { ...others, limit: view.limit + 1 };
  const { incidents } = await call(`incidents?${new URLSearchParams(query)}`, init);
  if (!id) return incidents;
  const exact = incidents.filter(({ request_id }) => request_id === id);
  return exact.length ? exact : incidents.filter(({ request_id }) => request_id.startsWith(id));
}

let latestRefresh = 0;
let nextRefresh;

export async function refresh() {
  clearTimeout(nextRefresh);
  const number = ++latestRefresh;
  const init = { signal: AbortSignal.timeout(PATIENCE_MS) };
  const filtersShown = view.filters;
  const news = await Promise.all([call("status", init), findIncidents(filtersShown, init)]).then(
    ([status, incidents]) => ({ status, incidents, filtersShown, heard: Date.now() / 1000, trouble: null }),
    (trouble) => ({ trouble }),
  );
  if (number !== latestRefresh) return;
  nextRefresh = setTimeout(refresh, POLL_MS);
  Object.assign(view, news);
  view.draw();
}
