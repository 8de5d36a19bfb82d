// Drain, Resume, Check and Restart, and what they leave on a backend's row.

import { $, h } from "./dom.js";
import { clock, count, icon } from "./parts.js";
import { call, refresh, view } from "./store.js";

const DOUBLE_PRESS_MS = 600;
const NOTE_SECONDS = 120;
const CHECK_RESULTS = {
  passed: ["passed its check", "good"],
  failed: ["failed its check", "bad"],
  inconclusive: ["had an inconclusive check", "warn"],
};

// Each gives the words for an action's answer, and a tone if they are to stay on the row.
const SAYINGS = {
  drain: ({ in_flight }) => [`is draining, with ${count(in_flight, "request")} left to finish`],
  resume: ({ state }) => [`is resumed, and ${state}`],
  restart: () => ["is being restarted"],
  check({ result, reason, replicas }) {
    const said = (each) => (replicas.length > 1 ? `${each.served_as}: ${each.reason}` : each.reason);
    const verdicts = replicas.map(said).join("; ") || "it answers its probes";
    const [words, tone] = CHECK_RESULTS[result];
    return [`${words}: ${reason ?? verdicts}`, tone];
  },
};

export function actionButtons(backend) {
  const { name, state, cure } = backend;
  return [
    cure.restartable && actionButton(name, "Restart", `restart ${name}`, () => agreesToRestart(backend)),
    actionButton(name, state === "draining" ? "Resume" : "Drain", `switch ${name}`),
    actionButton(name, "Check", `check ${name}`),
  ];
}

export function actionNote(backend) {
  if (view.pending.has(`check ${backend.name}`)) return h("div", { class: "note idle" }, icon("idle"), "checking…");
  const note = view.notes.get(backend.name);
  if (!note || view.asked < note.made) return null;
  // A note speaks of the backend as the first status after it found it, and goes when that has changed.
  note.situation ??= situationOf(backend);
  if (note.situation !== situationOf(backend) || Date.now() / 1000 > note.time + NOTE_SECONDS) {
    view.notes.delete(backend.name);
    return null;
  }
  return h("div", { class: `note ${note.tone}` }, icon(note.tone), `${clock(note.time)} ${note.text}`);
}

function situationOf({ state, probe, silent_since, cure, replicas }) {
  const standings = replicas.map(({ quarantined, suspect }) => [quarantined, suspect]);
  return JSON.stringify([state, probe.state, Boolean(silent_since), cure.restarts, standings]);
}

function actionButton(backend, label, key, agrees = () => true) {
  // A button that is really disabled would lose the keyboard's focus.
  const waiting = view.pending.has(key) || Boolean(view.trouble);
  const onclick = async ({ detail: clicks }) => {
    // By the second click of a pair this may be Resume, or another row may have moved under the pointer.
    if (!waiting && clicks < 2 && (await agrees())) await act(backend, label.toLowerCase(), key);
  };
  return h("button", { onclick, "aria-label": `${label} ${backend}`, "aria-disabled": waiting || null }, label);
}

function agreesToRestart({ name, in_flight }) {
  const dialog = $("confirm");
  $("confirm-title").textContent = `Restart ${name}?`;
  $("confirm-load").textContent = `It has ${count(in_flight, "request")} in flight.`;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "restart");
  });
}

async function act(backend, action, key) {
  const settled = action !== "check" && new Promise((resolve) => setTimeout(resolve, DOUBLE_PRESS_MS));
  view.pending.add(key);
  view.unfolded.add(`backend ${backend}`); // or its row could fold away from under the pointer
  view.notes.delete(backend);
  view.draw();
  const path = `backends/${encodeURIComponent(backend)}/${action}`;
  const [text, tone] = await call(path, { method: "POST" }).then(SAYINGS[action], (error) => [
    `could not ${action}: ${error.message}`,
    "bad",
  ]);
  if (tone) view.notes.set(backend, { text, tone, time: Date.now() / 1000, made: performance.now() });
  view.announcement = `${backend} ${text}.`;
  await Promise.all([refresh(), settled]);
  view.pending.delete(key);
  view.draw();
}
