// Every value reaches the page as a text node or an attribute. Nothing here parses markup.

const POLL_MS = 1500;
const PATIENCE_MS = 8000;
const NOTICE_MS = 8000;
const INCIDENTS_PER_PAGE = 25;
const RUN_SECONDS = 10;
const SHOWN_PROBLEMS = 6;
const UNFOLDED_REPLICAS = 6;
const FLOOD_CHARS = 32;
const FLOOD_UNIT_CHARS = 8;
const REQUEST_ID_CHARS = 12;
const KEY_ITEM = "llm-gateway admin key";

// Any other state or kind of incident is bad.
const TONES = {
  good: ["healthy", "returned", "awake", "resumed", "readmitted", "rescue"],
  warn: ["starting", "suspect", "busy", "no_route"],
  idle: ["draining", "asleep"],
};
const RING = "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13z";
const ICONS = {
  good: `${RING}M5.2 8.2l2 2l3.6-4`,
  warn: "M8 2l6.5 12h-13zM8 6.5v3M8 11.8v.1",
  bad: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8h-5.4l-3.8-3.8v-5.4zM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  idle: `${RING}M6.4 5.8v4.4M9.6 5.8v4.4`,
};
const ENDINGS = {
  ok: "the client got the answer",
  rescued: "the client got a sound answer",
  truncated: "the client got the sound part",
  cancelled: "the client left",
};

const CHANNELS = { content: "answer", reasoning: "reasoning", tool_arguments: "tool arguments" };

const view = {
  status: null,
  incidents: [],
  heard: null,
  trouble: null, // { locked, message } while the gateway refuses us or cannot be reached
  limit: INCIDENTS_PER_PAGE,
  opened: new Set(), // models that are unfolded, and incidents whose record is showing
  pending: new Set(),
};

// Building and updating elements

const $ = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") element.onclick = value;
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Changes only what differs, so that focus, a selection and a half-made click all survive a refresh. */
function update(parent, ...children) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = [...parent.childNodes];
  const nodes = present(children).map((child) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const index = spare.findIndex((old) => identity(old) === identity(fresh));
    return index < 0 ? fresh : copy(fresh, spare.splice(index, 1)[0]);
  });
  for (const node of spare) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function copy(fresh, old) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  old.onclick = fresh.onclick;
  update(old, [...fresh.childNodes]);
  return old;
}

// Words and small parts

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hourCycle: "h23" });
const dotted = (...parts) => present(parts).flatMap((part, index) => (index ? [" · ", part] : [part]));
const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "bad";
const quiet = (...children) => h("div", { class: "quiet" }, children);
const link = (label, onclick, attributes) => h("button", { class: "link", onclick, ...attributes }, label);

const icon = (tone) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[tone] }));
const badge = (word, tone = toneOf(word)) => h("span", { class: `badge ${tone}` }, icon(tone), word);

function span(seconds) {
  const [unit, size] = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(Math.floor(seconds / size), 0)}\u00a0${unit}`;
}

function moment(seconds) {
  const date = new Date(seconds * 1000);
  const day =
    date.toDateString() !== new Date().toDateString() &&
    date.toLocaleDateString([], { month: "short", day: "numeric" });
  return h("time", { class: "quiet", datetime: date.toISOString() }, day && `${day} `, clock(seconds));
}

/** Blanks, controls and changes of direction would hide the evidence, or disguise what stands beside it. */
function visible(text) {
  const signs = { "\n": "↵", "\t": "→" };
  const blank = (run) => "·".repeat(run.length);
  const escape = (char) => signs[char] ?? `\\u{${char.codePointAt(0).toString(16)}}`;
  return text.replace(/^ +$| {2,}/g, blank).replace(/[\p{C}\p{Zl}\p{Zp}]/gu, escape);
}

/** A flood's excerpt is its unit, which is easier to recognise as a run. */
function evidence({ excerpt, onset, detected_at }) {
  if (!excerpt) return null;
  const copies = excerpt.length > FLOOD_UNIT_CHARS ? 1 : Math.min(FLOOD_CHARS, detected_at - onset) / excerpt.length;
  return h("div", { class: "evidence" }, h("mark", {}, visible(excerpt.repeat(Math.max(copies, 1)))));
}

/** One bar for each step. A step with trips has a dot beneath it too, so they are not told by colour alone. */
function plot({ attempts, trips }, peak) {
  const bars = (values, least) =>
    values.map((value, step) => `M${step * 5} 20h4v-${Math.max((value / peak) * 20, value ? 2 : least)}h-4z`).join("");
  const dots = trips.map((value, step) => (value ? `M${step * 5} 24a2 2 0 1 0 4 0a2 2 0 1 0-4 0` : "")).join("");
  const label = `${count(sum(attempts), "attempt")} and ${count(sum(trips), "trip")} in the last 5 minutes`;
  return svg(
    "svg",
    { class: "plot", viewBox: `0 0 ${attempts.length * 5} 26`, role: "img", "aria-label": label },
    svg("path", { d: bars(attempts, 0.6) }),
    svg("path", { class: "trips", d: bars(trips, 0) + dots }),
  );
}

// The top of the page

function verdict() {
  const { status, trouble, heard } = view;
  if (trouble?.locked) return ["warn", "This page needs the admin key", h("p", {}, trouble.message)];
  if (trouble) {
    const since = heard ? `What is below is from ${clock(heard)}.` : "It has not answered yet.";
    return ["bad", "Lost contact with the gateway", h("p", {}, `${since} This page keeps trying.`)];
  }
  if (status.ok) return ["good", "All is well"];
  const [worst, ...others] = status.problems;
  const listed = others.slice(0, SHOWN_PROBLEMS);
  if (others.length > listed.length) listed.push(`and ${others.length - listed.length} more`);
  return [
    "bad",
    `Needs attention: ${worst}`,
    listed.length > 0 &&
      h(
        "ul",
        {},
        listed.map((problem) => h("li", {}, problem)),
      ),
    status.reload?.error && h("pre", {}, status.reload.error),
  ];
}

function about({ version, reload, shared_state, gateways }) {
  return dotted(
    `version ${version}`,
    shared_state !== "local" &&
      `${count(gateways.length, "gateway")}, Redis ${shared_state === "shared" ? "up" : "down"}`,
    reload && `config ${reload.ok ? "reloaded" : "refused"} at ${clock(reload.time)}`,
    `updated ${clock(view.heard)}`,
  );
}

function totals({ backends, queues }) {
  const replicas = backends.flatMap((backend) => backend.replicas);
  const sound = backends.filter(
    (each) => each.state === "healthy" && !each.replicas.some((replica) => replica.quarantined),
  );
  const trips = sum(replicas.map((replica) => replica.recent_trips));
  const tile = (label, value, tone = "") =>
    h("div", { class: `card ${tone}` }, h("dt", { class: "quiet" }, label), h("dd", {}, value.toLocaleString("en")));
  return [
    tile("Backends OK", `${sound.length}/${backends.length}`),
    tile("In flight", sum(backends.map((backend) => backend.in_flight))),
    tile("Queued", sum(queues.map((queue) => queue.depth))),
    tile("Attempts, last 5 min", sum(replicas.flatMap((replica) => replica.activity.attempts))),
    tile("Trips, last 5 min", trips, trips ? "bad" : ""),
  ];
}

// Models and their replicas

function modelCards({ models, backends }) {
  const byName = new Map(backends.map((backend) => [backend.name, backend]));
  const rowOf = ({ backend: name, served_as }) => {
    const backend = byName.get(name);
    return { backend, replica: backend.replicas.find((replica) => replica.served_as === served_as) };
  };
  const bare = backends.filter((backend) => !backend.replicas.length).map((backend) => ({ backend }));
  return [
    models.map((model) => modelCard(model, model.replicas.map(rowOf))),
    bare.length > 0 && card("bare", [h("h2", {}, "Backends that have listed no model")], bare),
  ];
}

function modelCard({ name, in_rotation, waiting, fallbacks }, rows) {
  const total = (series) =>
    rows[0].replica.activity[series].map((_, step) => sum(rows.map((row) => row.replica.activity[series][step])));
  const whole = rows.length > UNFOLDED_REPLICAS && { attempts: total("attempts"), trips: total("trips") };
  const tone = !in_rotation ? "bad" : in_rotation < rows.length ? "warn" : "good";
  const head = [
    h("h2", {}, name),
    badge(rows.length ? `${in_rotation} of ${rows.length} in rotation` : "no backend has listed it", tone),
    quiet(dotted(waiting > 0 && `${waiting} queued`, fallbacks.length > 0 && `falls back to ${fallbacks.join(", ")}`)),
    whole &&
      h(
        "div",
        { class: "trend" },
        quiet(count(sum(whole.attempts), "attempt")),
        plot(whole, Math.max(...whole.attempts, 1)),
      ),
  ];
  return card(`model ${name}`, head, rows, name);
}

/** Rows keep the config's order, so that buttons stay put. A long list folds down to the rows worth a look. */
function card(key, head, rows, model) {
  const notable = ({ replica, backend }) =>
    (replica ?? backend).state !== "healthy" || replica?.recent_trips || view.opened.has(`backend ${backend.name}`);
  const foldable = rows.length > UNFOLDED_REPLICAS && !rows.every(notable);
  const open = view.opened.has(key);
  const shown = foldable && !open ? rows.filter(notable) : rows;
  const peak = Math.max(...rows.flatMap(({ replica }) => replica?.activity.attempts ?? []), 1);
  const fold = open
    ? "Show only those worth a look"
    : `Show ${count(rows.length - shown.length, "healthy replica")} with no trips`;
  return h(
    "section",
    { class: "card", "data-key": key },
    h("div", { class: "card-head" }, head),
    shown.length > 0 &&
      h(
        "table",
        {},
        headings(),
        h(
          "tbody",
          {},
          shown.map((each) => row(each, model, peak)),
        ),
      ),
    foldable &&
      h(
        "div",
        { class: "card-foot" },
        link(fold, () => toggle(key), { "aria-expanded": open }),
      ),
  );
}

function headings() {
  const heading = (name, label) => h("th", { class: name, scope: "col" }, label);
  return h(
    "thead",
    {},
    h(
      "tr",
      {},
      heading("name", "Backend"),
      heading("state", "State"),
      heading("figure", "Load"),
      heading("figure", "Tokens/s"),
      heading("recent", "Last 5 minutes"),
      heading("canary", "Next canary"),
      heading("actions", h("span", { class: "unseen" }, "Actions")),
    ),
  );
}

function row({ backend, replica }, model, peak) {
  const state = replica?.suspect ? "suspect" : (replica ?? backend).state;
  const canary = replica?.next_canary && replica.next_canary - view.status.time;
  const engine =
    backend.replicas.length || backend.engine !== "generic" ? `${backend.engine} ${backend.version ?? ""}` : null;
  const figure = (name, label, value) => h("td", { class: name, "data-label": label }, value ?? "–");
  return h(
    "tr",
    { class: toneOf(state), "data-key": backend.name },
    h(
      "th",
      { scope: "row" },
      link(backend.name, () => filterBy("backend", backend.name), { title: `${backend.url}: show its incidents` }),
      quiet(engine),
      quiet(replica ? replica.served_as !== model && replica.served_as : backend.url),
    ),
    h("td", {}, standing(state, replica ?? backend, backend)),
    figure(
      "figure",
      "Load",
      backend.max_concurrency ? `${backend.in_flight} / ${backend.max_concurrency}` : backend.in_flight,
    ),
    figure("figure", "Tokens/s", backend.tokens_per_second?.toFixed(backend.tokens_per_second < 10 ? 1 : 0)),
    h("td", { class: "recent" }, replica && recent(replica, peak)),
    figure("canary", "Next canary", canary == null ? null : canary < 1 ? "now" : `in ${span(canary)}`),
    h(
      "td",
      { class: "actions" },
      actionButton(backend, backend.state === "draining" ? "Resume" : "Drain"),
      actionButton(backend, "Check"),
    ),
  );
}

function standing(state, { reason, since, last_trip }, backend) {
  if (state === "suspect")
    return [badge(state), h("div", {}, "it keeps writing garbage, and is still in rotation"), evidence(last_trip)];
  const title = `since ${new Date(since * 1000).toLocaleString()}`;
  return [
    badge(state),
    h("span", { class: "quiet", title }, ` for ${span(view.status.time - since)} `),
    ![state, "healthy"].includes(backend.state) && badge(backend.state),
    h("div", { class: state === "healthy" ? "quiet" : "" }, reason),
    state === "quarantined" && last_trip && evidence(last_trip),
  ];
}

function recent({ activity, recent_trips }, peak) {
  const attempts = count(sum(activity.attempts), "attempt");
  return [plot(activity, peak), quiet(dotted(attempts, recent_trips > 0 && count(recent_trips, "trip")))];
}

function actionButton({ name }, label) {
  const key = `${label} ${name}`;
  // A button that is really disabled would lose the keyboard's focus.
  const waiting = view.pending.has(key) || Boolean(view.trouble);
  const onclick = () => waiting || act(name, label.toLowerCase(), key);
  return h("button", { onclick, "aria-label": key, "aria-disabled": waiting || null }, label);
}

// Incidents

function incidentList() {
  const { incidents, limit } = view;
  const filtered = Object.keys(filters()).length > 0;
  const more = () => {
    view.limit += 4 * INCIDENTS_PER_PAGE;
    refresh();
  };
  return [
    runs(incidents.slice(0, limit)).map(incidentItem),
    !incidents.length &&
      h("li", { class: "card-foot" }, filtered ? "No incident matches." : "Nothing has happened yet."),
    incidents.length > limit && h("li", { class: "card-foot" }, link("Show older incidents", more)),
  ];
}

/** A start or a network fault says the same of many backends in a row, which takes one line. */
function runs(incidents) {
  const found = [];
  for (const incident of incidents) {
    const run = found.at(-1);
    const alike = run && !incident.model && run[0].kind === incident.kind && run[0].message === incident.message;
    if (alike && run[0].time - incident.time < RUN_SECONDS) run.push(incident);
    else found.push([incident]);
  }
  return found;
}

function ending(outcome) {
  if (!outcome) return "still in progress";
  return ENDINGS[outcome] ?? h("span", { class: "badge bad" }, "the client got an error");
}

const shortened = (id) => (id.length > REQUEST_ID_CHARS ? `${id.slice(0, REQUEST_ID_CHARS)}…` : id);

function incidentItem(run) {
  const incident = run.at(-1);
  const { id, kind, model, request_id, outcome } = incident;
  const names = run.map(({ backend }) => backend).sort();
  const backend = names.length > 4 ? `${names.slice(0, 3).join(", ")} and ${names.length - 3} more` : names.join(", ");
  const open = view.opened.has(id);
  const facts = dotted(
    incident.onset !== null &&
      `from character ${incident.onset.toLocaleString("en")} of the ${CHANNELS[incident.channel]}`,
    incident.discarded_tokens > 0 && `${count(incident.discarded_tokens, "token")} discarded`,
    request_id && ending(outcome),
    request_id &&
      link(`request ${shortened(request_id)}`, () => filterBy("request_id", request_id), { title: request_id }),
  );
  return h(
    "li",
    { class: "incident", "data-key": id },
    moment(incident.time),
    badge(kind.replace("_", " "), toneOf(kind)),
    h(
      "div",
      { class: "story" },
      h("div", {}, h("b", {}, model ? `${model} on ${backend}` : backend), `: ${incident.message}`),
      evidence(incident),
      facts.length > 0 && quiet(facts),
    ),
    link("Record", () => toggle(id), { class: "link quiet", "aria-expanded": open }),
    open && h("pre", {}, JSON.stringify(run.length > 1 ? run : incident, null, 2)),
  );
}

function filters() {
  return Object.fromEntries(
    [...new FormData($("filters"))].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value),
  );
}

function filterBy(name, value) {
  $("filters").reset();
  $("filters").elements[name].value = value;
  $("log-title").focus();
  refresh();
}

function options(select, any, names) {
  const values = new Set(["", ...names, select.value]);
  update(
    select,
    [...values].map((value) => h("option", { value, "data-key": value }, value || any)),
  );
}

// Drawing, and talking to the gateway

function draw() {
  const { status, trouble } = view;
  const [tone, headline, ...details] = verdict();
  document.title = `${headline} · llm-gateway`;
  update(
    $("verdict"),
    h("div", { class: `verdict ${tone}` }, icon(tone), h("div", {}, h("h1", {}, headline), details)),
  );
  const asking = Boolean(trouble?.locked);
  if (asking === $("sign-in").hidden) {
    $("sign-in").hidden = !asking;
    if (asking) $("key").focus();
  }
  $("live").hidden = asking || !status;
  $("live").classList.toggle("stale", Boolean(trouble));
  if (!status) return;
  update($("about"), about(status));
  update($("totals"), totals(status));
  update($("models"), modelCards(status));
  update($("incidents"), incidentList());
  options(
    $("filters").elements.backend,
    "All backends",
    status.backends.map(({ name }) => name),
  );
  options(
    $("filters").elements.model,
    "All models",
    status.models.map(({ name }) => name),
  );
}

function toggle(key) {
  if (!view.opened.delete(key)) view.opened.add(key);
  draw();
}

/** The address is relative, so the page works under a proxy's path prefix. */
async function call(path, init) {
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

let latestRefresh = 0;
let nextRefresh;

async function refresh() {
  clearTimeout(nextRefresh);
  const number = ++latestRefresh;
  const init = { signal: AbortSignal.timeout(PATIENCE_MS) };
  const query = new URLSearchParams({ ...filters(), limit: view.limit + 1 });
  const news = await Promise.all([call("status", init), call(`incidents?${query}`, init)]).then(
    ([status, { incidents }]) => ({ status, incidents, heard: Date.now() / 1000, trouble: null }),
    (trouble) => ({ trouble }),
  );
  if (number !== latestRefresh) return;
  nextRefresh = setTimeout(refresh, POLL_MS);
  Object.assign(view, news);
  draw();
}

const OUTCOMES = {
  drain: ({ in_flight }) => `is draining, with ${count(in_flight, "request")} left to finish`,
  resume: ({ state }) => `is resumed, and ${state}`,
  check({ ok, reason, replicas }) {
    const verdicts = replicas.map((each) => each.reason).join("; ") || "it answers its probes";
    return `${ok ? "passed" : "did not pass"} its check: ${reason ?? verdicts}`;
  },
};

async function act(backend, action, key) {
  view.pending.add(key);
  view.opened.add(`backend ${backend}`); // or it could fold away from under the pointer
  draw();
  notify(
    await call(`backends/${encodeURIComponent(backend)}/${action}`, { method: "POST" }).then(
      (answer) => `${backend} ${OUTCOMES[action](answer)}.`,
      (error) => `Could not ${action} ${backend}: ${error.message}`,
    ),
  );
  view.pending.delete(key);
  await refresh();
}

let noticeTimer;

function notify(text) {
  update($("notice"), h("p", {}, text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => update($("notice")), NOTICE_MS);
}

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY_ITEM, $("key").value.trim());
  $("sign-in").reset();
  refresh();
});
$("filters").addEventListener("submit", (event) => event.preventDefault());
$("filters").addEventListener("input", refresh);
refresh();
