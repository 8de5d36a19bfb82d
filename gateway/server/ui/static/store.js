// What the page knows, and its calls to the gateway.

const POLL_MS = 1500;
const HISTORY_MS = 30_000;
const PATIENCE_MS = 8000;
const KEY_ITEM = "llm-gateway admin key";
export const INCIDENTS_PER_PAGE = 25;
export const SHORT_ID_CHARS = 12;

export const view = {
  status: null,
  incidents: [],
  story: null, // of the request that was searched for
  whyNoStory: "",
  span: "day",
  history: null,
  asked: 0, // when `status` was asked for, by the page's own clock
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
async function send(path, init) {
  const key = sessionStorage.getItem(KEY_ITEM);
  const response = await fetch(`admin/${path}`, { headers: key ? { authorization: `Bearer ${key}` } : {}, ...init });
  if (response.ok) return response;
  const body = await response.json();
  const locked = [401, 403].includes(response.status);
  // How to send a key is this page's business; that the config lacks one is the reader's.
  const wantsKey = locked && !body.error.message.includes("auth.admin_key");
  const message = !wantsKey ? body.error.message : key ? "That key was refused." : "Enter it below.";
  throw Object.assign(new Error(message), { locked });
}

export const call = async (path, init) => (await send(path, init)).json();

/** A plain link would not carry the admin key. */
export async function save(path, name) {
  const href = URL.createObjectURL(await (await send(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** The id in what was pasted: a header, JSON, an error's message, a line of the log, or a link of this page. */
function idIn(pasted) {
  const named = pasted.match(/request[-_ ]?id["']?\s*[:=]\s*(?:"([^"]+)"|'([^']+)'|(\S+))/i);
  const id = named?.slice(1).find(Boolean) ?? pasted.replace(/^request /i, "");
  return id.replace(/^["'`“‘]+|["'`”’.,;…]+$/g, "");
}

/** A request id overrules the other filters. A client's own id may look like a paste, so it is first tried as it is. */
async function search({ request_id: pasted, ...others }, init) {
  const incidentsFor = async (query) => (await call(`incidents?${new URLSearchParams(query)}`, init)).incidents;
  if (!pasted) return { story: null, incidents: await incidentsFor({ ...others, limit: view.limit + 1 }) };
  const id = idIn(pasted) || pasted;
  const shortened = /^[0-9a-f]+$/.test(id) ? id.slice(0, SHORT_ID_CHARS) : id;
  let whyNoStory;
  for (const each of new Set([pasted, id, shortened])) {
    const told = call(`requests/${encodeURIComponent(each)}`, init).catch(({ message }) => {
      if (each === id) whyNoStory = message;
    });
    const [story, incidents] = await Promise.all([told, incidentsFor({ request_id: each })]);
    const found = story?.id ?? incidents[0]?.request_id;
    if (found === pasted || found?.startsWith(id)) return { story, incidents };
  }
  return { story: null, incidents: [], whyNoStory };
}

/** It changes slowly, and the rest of the page does not depend on it. */
async function freshHistory(init) {
  const { history, span } = view;
  if (history?.span === span && Date.now() < history.readAt + HISTORY_MS) return history;
  const stamped = (found) => ({ ...found, span, readAt: Date.now() });
  return call(`history?span=${span}`, init).then(stamped, () => null);
}

let latestRefresh = 0;
let nextRefresh;

export async function refresh() {
  clearTimeout(nextRefresh);
  const [number, asked, filtersShown] = [++latestRefresh, performance.now(), view.filters];
  const init = { signal: AbortSignal.timeout(PATIENCE_MS) };
  const news = await Promise.all([call("status", init), search(filtersShown, init), freshHistory(init)]).then(
    ([status, found, history]) => {
      return { status, ...found, history, filtersShown, asked, heard: Date.now() / 1000, trouble: null };
    },
    (trouble) => ({ trouble }),
  );
  if (number !== latestRefresh) return;
  nextRefresh = setTimeout(refresh, POLL_MS);
  Object.assign(view, news);
  view.draw();
}
