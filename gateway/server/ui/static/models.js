// A card for each model: what its clients got, and a row for each replica.

import { actionButtons, actionNote } from "./actions.js";
import { h } from "./dom.js";
import { filterBy } from "./incidents.js";
import { badge, count, dotted, evidence, figure, icon, link, plot, quiet, span, sum, toneOf } from "./parts.js";
import { toggle, view } from "./store.js";

const UNFOLDED_REPLICAS = 6;
const NAMED_KEYS = 4;

export function modelCards({ models, backends }) {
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

function modelCard({ name, in_rotation, wakes, waiters, fallbacks, results, failing, evidence: proof }, rows) {
  const tone = !in_rotation ? (wakes ? "idle" : "bad") : in_rotation < rows.length ? "warn" : "good";
  const head = [
    h("h2", {}, name),
    badge(rows.length ? `${in_rotation} of ${rows.length} in rotation` : "no backend has listed it", tone),
    failing && badge(`fails ${Math.round(100 * failing.share)}% of its requests`, "bad"),
    in_rotation > 0 && !failing && !proof && badge("not known to be well", "warn"),
    fallbacks.length > 0 && quiet(`falls back to ${fallbacks.join(", ")}`),
    clientsGot(results),
    rows.length > UNFOLDED_REPLICAS && trend(rows),
    waiters.length > 0 && whoWaits(waiters),
  ];
  return card(`model ${name}`, head, rows, name);
}

function whoWaits(waiters) {
  const named = waiters.slice(0, NAMED_KEYS).map(({ key, requests, since }) => {
    return [h("b", {}, key), ` with ${count(requests, "request")}, for ${span(view.status.time - since)}`];
  });
  const more = waiters.length > NAMED_KEYS && `${count(waiters.length - NAMED_KEYS, "other key")}`;
  return h(
    "div",
    { class: "waiters" },
    "Waiting: ",
    [...named, more].filter(Boolean).map((each, index) => [index > 0 && " · ", each]),
  );
}

function clientsGot({ whole, rescued, doubtful, truncated, let_through, refused, abandoned, failed }) {
  const result = (number, words, tone) => h("span", { class: number ? tone : null }, `${figure(number)} ${words}`);
  const results = dotted(
    result(whole, "whole at once"),
    result(rescued, "rescued"),
    doubtful > 0 && result(doubtful, "doubtful", "warn"),
    truncated > 0 && result(truncated, "truncated", "warn"),
    let_through > 0 && result(let_through, "degenerate", "bad"),
    refused > 0 && result(refused, "refused", "bad"),
    abandoned > 0 && result(abandoned, "gave up waiting", "bad"),
    result(failed, "failed", "bad"),
  );
  return h("div", { class: "results quiet" }, "Clients got, in 5 minutes: ", results);
}

function trend(rows) {
  const total = (series) =>
    rows[0].replica.activity[series].map((_, step) => sum(rows.map((row) => row.replica.activity[series][step])));
  const attempts = total("attempts");
  return plot({ attempts, trips: total("trips") }, Math.max(...attempts, 1));
}

/** The worst that is known comes first. A drain or a quarantine does not hide whether the engine answers. */
function statesOf({ backend, replica }) {
  const own = [replica?.quarantined && "quarantined", backend.silent_since && "silent", replica?.suspect && "suspect"];
  const states = [...own, backend.state];
  const said = [...new Set([...states, backend.probe.state])].filter((state) => state && state !== "healthy");
  return said.length ? said : [backend.cure.doing ? "out of rotation" : "healthy"];
}

/** Rows keep the config's order, so that buttons stay put. A long list folds down to the rows worth a look. */
function card(key, head, rows, model) {
  const notable = (each) =>
    statesOf(each)[0] !== "healthy" || each.replica?.recent_trips || view.unfolded.has(`backend ${each.backend.name}`);
  const foldable = rows.length > UNFOLDED_REPLICAS && !rows.every(notable);
  const open = view.unfolded.has(key);
  const shown = foldable && !open ? rows.filter(notable) : rows;
  const peak = Math.max(...rows.flatMap(({ replica }) => replica?.activity.attempts ?? []), 1);
  const label = open
    ? "Show only those worth a look"
    : `Show ${count(rows.length - shown.length, "healthy replica")} with no trips`;
  const fold = link(label, () => toggle(key), { "aria-expanded": open });
  const body = h("tbody", {}, ...shown.map((each) => row(each, model, peak)));
  return h(
    "section",
    { class: "card", "data-key": key },
    h("div", { class: "card-head" }, head),
    shown.length > 0 && h("table", { class: "replicas" }, h("thead", {}, headings()), body),
    foldable && h("div", { class: "card-foot" }, fold),
  );
}

function headings() {
  const heading = (name, label) => h("th", { class: name, scope: "col" }, label);
  return h(
    "tr",
    {},
    heading("name", "Backend"),
    heading("state", "State"),
    heading("figure", "Load"),
    heading("figure", "Tokens/s"),
    heading("recent", "Last 5 minutes"),
    heading("canary", "Next canary"),
    heading("actions", h("span", { class: "unseen" }, "Actions")),
  );
}

function row({ backend, replica }, model, peak) {
  const { name, url, in_flight, max_concurrency, tokens_per_second: speed } = backend;
  const states = statesOf({ backend, replica });
  const tone = ["bad", "warn"].find((worst) => states.map(toneOf).includes(worst));
  const canary = replica?.next_canary && replica.next_canary - view.status.time;
  const known = backend.replicas.length > 0 || backend.engine !== "generic";
  const cell = (kind, label, value) => h("td", { class: kind, "data-label": label }, value ?? "–");
  return h(
    "tr",
    { class: tone, "data-key": name },
    h(
      "th",
      { scope: "row" },
      link(name, () => filterBy("backend", name), { title: `${url}: show its incidents` }),
      quiet(known && `${backend.engine} ${backend.version ?? ""}`),
      quiet(replica ? replica.served_as !== model && replica.served_as : url),
    ),
    h(
      "td",
      {},
      standing(states, replica ?? backend, backend),
      cureNote(backend),
      quiet(backend.advice),
      actionNote(backend),
    ),
    cell("figure", "Load", max_concurrency ? `${in_flight} / ${max_concurrency}` : in_flight),
    cell("figure", "Tokens/s", speed?.toFixed(speed < 10 ? 1 : 0)),
    h("td", { class: "recent" }, replica && recent(replica, peak)),
    cell("canary", "Next canary", canary == null ? null : canary < 1 ? "now" : `in ${span(canary)}`),
    h("td", { class: "actions" }, actionButtons(backend)),
  );
}

function standing([state, ...others], subject, { probe, state: backendState, silent_since }) {
  const suspect = state === "suspect";
  const title = `since ${new Date(subject.since * 1000).toLocaleString()}`;
  const timed = state === subject.state;
  const reasons = {
    suspect: "it keeps writing garbage, and is still in rotation",
    silent: `it has had requests and no output for ${span(view.status.time - silent_since)}`,
  };
  const reason = reasons[state] ?? subject.reason;
  const shown = suspect ? subject.last_trip : subject.evidence;
  const tellsOfEngine = reason !== probe.reason && (probe.state !== "healthy" || backendState === "draining");
  return [
    badge(state),
    h("span", { class: "quiet", title }, timed ? ` for ${span(view.status.time - subject.since)} ` : " "),
    others.map((other) => [badge(other), " "]),
    h("div", { class: state === "healthy" ? "quiet" : null }, reason),
    shown && (evidence(shown) ?? (!reason.includes(shown.message) && quiet(`at the last, it ${shown.message}`))),
    tellsOfEngine && quiet(`its engine ${probe.state === "healthy" ? "is up, and " : ""}${probe.reason}`),
  ];
}

function cureNote({ cure }) {
  const { doing, since, gave_up, restarts } = cure;
  const note = (tone, words) => h("div", { class: `cure ${tone}` }, icon(tone), words);
  return [
    doing && note("warn", since ? `${doing}, for ${span(view.status.time - since)}` : doing),
    gave_up && note("bad", gave_up),
    restarts > 0 && quiet(`${count(restarts, "automatic restart")} in the last hour`),
  ];
}

function recent({ activity, recent_trips, strikes }, peak) {
  const facts = dotted(
    count(sum(activity.attempts), "attempt"),
    recent_trips > 0 && count(recent_trips, "trip"),
    strikes > 0 && count(strikes, "strike"),
  );
  return [plot(activity, peak), quiet(facts)];
}
