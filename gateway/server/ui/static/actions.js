// Drain, Resume and Check, and what they leave on a backend's row.

import { h } from "./dom.js";
import { clock, count, icon } from "./parts.js";
import { call, refresh, view } from "./store.js";

const DOUBLE_CLICK_MS = 600;

const SAYINGS = {
  drain: ({ in_flight }) => `is draining, with ${count(in_flight, "request")} left to finish`,
  resume: ({ state }) => `is resumed, and ${state}`,
  check({ ok, reason, replicas }) {
    const said = (each) => (replicas.length > 1 ? `${each.served_as}: ${each.reason}` : each.reason);
    const verdicts = replicas.map(said).join("; ") || "it answers its probes";
    return `${ok ? "passed" : "did not pass"} its check: ${reason ?? verdicts}`;
  },
};

export const actionButtons = ({ name, state }) => [
  actionButton(name, state === "draining" ? "Resume" : "Drain", `switch ${name}`),
  actionButton(name, "Check", `check ${name}`),
];

export function actionNote({ name }) {
  if (view.pending.has(`check ${name}`)) return h("div", { class: "note idle" }, icon("idle"), "checking…");
  const note = view.notes.get(name);
  return note && h("div", { class: `note ${note.tone}` }, icon(note.tone), `${clock(note.time)} ${note.text}`);
}

function actionButton(backend, label, key) {
  // A button that is really disabled would lose the keyboard's focus.
  const waiting = view.pending.has(key) || Boolean(view.trouble);
  // By the second click of a pair this may be Resume, or another row may have moved under the pointer.
  const onclick = ({ detail: clicks }) => waiting || clicks > 1 || act(backend, label.toLowerCase(), key, clicks > 0);
  return h("button", { onclick, "aria-label": `${label} ${backend}`, "aria-disabled": waiting || null }, label);
}

async function act(backend, action, key, byPointer) {
  const settled = byPointer && action !== "check" && new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
  view.pending.add(key);
  view.unfolded.add(`backend ${backend}`); // or its row could fold away from under the pointer
  view.draw();
  const path = `backends/${encodeURIComponent(backend)}/${action}`;
  const { text, tone } = await call(path, { method: "POST" }).then(
    (answer) => ({ text: SAYINGS[action](answer), tone: action === "check" && (answer.ok ? "good" : "bad") }),
    (error) => ({ text: `could not ${action}: ${error.message}`, tone: "bad" }),
  );
  if (tone) view.notes.set(backend, { text, tone, time: Date.now() / 1000 });
  view.announcement = `${backend} ${text}.`;
  await Promise.all([refresh(), settled]);
  view.pending.delete(key);
  view.draw();
}
