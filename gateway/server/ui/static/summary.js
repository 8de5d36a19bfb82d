// The top of the page.

import { h } from "./dom.js";
import { clock, count, dotted, figure, sum } from "./parts.js";
import { view } from "./store.js";

const SHOWN_PROBLEMS = 6;

export function verdict() {
  const { status, trouble, heard } = view;
  if (trouble?.locked) return ["warn", "This page needs the admin key", h("p", {}, trouble.message)];
  if (trouble) {
    const since = heard ? `What is below is from ${clock(heard)}.` : "It has not answered yet.";
    return ["bad", "Lost contact with the gateway", h("p", {}, `${since} This page keeps trying.`)];
  }
  if (status.verdict !== "trouble") return [status.ok ? "good" : "warn", status.headline];
  const others = status.problems.slice(1);
  const listed = others.slice(0, SHOWN_PROBLEMS);
  if (others.length > listed.length) listed.push(`and ${others.length - listed.length} more`);
  return [
    "bad",
    status.headline,
    listed.length > 0 && h("ul", {}, ...listed.map((problem) => h("li", {}, problem))),
    status.reload?.error && h("pre", {}, status.reload.error),
  ];
}

export function about({ version, reload, shared_state, gateways }) {
  return dotted(
    `version ${version}`,
    shared_state !== "local" &&
      `${count(gateways.length, "gateway")}, Redis ${shared_state === "shared" ? "up" : "down"}`,
    reload && `config ${reload.ok ? "reloaded" : "refused"} at ${clock(reload.time)}`,
    `updated ${clock(view.heard)}`,
  );
}

export function totals({ backends, queues }) {
  const replicas = backends.flatMap((backend) => backend.replicas);
  const sound = backends
    .filter(({ state, probe }) => state === "healthy" && probe.state === "healthy")
    .filter(({ silent_since, cure }) => !silent_since && !cure.doing)
    .filter((backend) => !backend.replicas.some(({ quarantined, suspect }) => quarantined || suspect));
  const trips = sum(replicas.map((replica) => replica.recent_trips));
  const tile = (label, value, tone = "") =>
    h("div", { class: `card ${tone}` }, h("dt", { class: "quiet" }, label), h("dd", {}, figure(value)));
  return [
    tile("Backends OK", `${sound.length}/${backends.length}`),
    tile("In flight", sum(backends.map((backend) => backend.in_flight))),
    tile("Queued", sum(queues.map((queue) => queue.depth))),
    tile("Attempts, last 5 min", sum(replicas.flatMap((replica) => replica.activity.attempts))),
    tile("Trips, last 5 min", trips, trips ? "bad" : ""),
  ];
}
