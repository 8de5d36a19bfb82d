// The list of incidents, its filters, and each one's record.

import { $, h, update } from "./dom.js";
import { badge, count, dotted, evidence, figure, link, moment, quiet, toneOf } from "./parts.js";
import { INCIDENTS_PER_PAGE, SHORT_ID_CHARS, refresh, view } from "./store.js";

const RUN_SECONDS = 10;
const GENERATED_ID = /^[0-9a-f]{32}$/;
const CHANNELS = { content: "answer", reasoning: "reasoning", tool_arguments: "tool arguments" };
const ENDINGS = {
  ok: "the client got the answer",
  rescued: "the client got a sound answer",
  doubtful: "the client got a doubtful answer",
  truncated: "the client got the sound part",
  cancelled: "the client left",
};

export function incidentList() {
  const { incidents, limit, records } = view;
  // An open record that is still listed is the fresher for it; one that is not keeps its place by its time.
  const fresh = new Map(incidents.map((incident) => [incident.id, incident]));
  const open = [...records.values()].map((run) => run.map((incident) => fresh.get(incident.id) ?? incident));
  const taken = new Set(open.flat().map(({ id }) => id));
  const others = runs(incidents.slice(0, limit).filter(({ id }) => !taken.has(id)));
  const listed = [...others, ...open].sort((one, other) => other[0].time - one[0].time);
  const more = () => {
    view.limit += 4 * INCIDENTS_PER_PAGE;
    refresh();
  };
  return [
    listed.map(incidentItem),
    !listed.length && h("li", { class: "card-foot" }, whyNone(view.filtersShown)),
    incidents.length > limit && h("li", { class: "card-foot" }, link("Show older incidents", more)),
  ];
}

function whyNone({ request_id: id, backend, model }) {
  if (!id) return backend || model ? "No incident matches." : "Nothing has happened yet.";
  if (view.story) return "This request has no incidents.";
  const short = /^[0-9a-f]{1,11}$/.test(id) ? ` Give all of it, or its first ${SHORT_ID_CHARS} characters.` : "";
  return `${view.whyNoStory ?? "No request has this id."}${short}`;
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

function incidentItem(run) {
  const incident = run.at(-1);
  const { id, kind, model } = incident;
  const names = [...new Set(run.map(({ backend }) => backend))].sort(); // each gateway tells of the same change
  const backend = names.length > 4 ? `${names.slice(0, 3).join(", ")} and ${names.length - 3} more` : names.join(", ");
  const subject = [model, backend].filter(Boolean).join(" on ");
  const message = incident.message.startsWith(`${subject} `)
    ? incident.message.slice(subject.length)
    : `: ${incident.message}`;
  const open = view.records.has(id);
  const onclick = () => {
    if (!view.records.delete(id)) view.records.set(id, run);
    view.copied = null;
    view.draw();
  };
  return h(
    "li",
    { class: "incident", "data-key": id },
    moment(incident.time),
    badge(kind.replaceAll("_", " "), toneOf(incident.meant ? "meant" : kind)),
    h(
      "div",
      { class: "story" },
      h("div", {}, h("b", {}, subject), message),
      evidence(incident),
      incident.output && h("pre", { class: "output" }, incident.output),
      quiet(factsOf(incident)),
    ),
    link("Record", onclick, { class: "link quiet opener", "aria-expanded": open }),
    open && record(id, JSON.stringify(run.length > 1 ? run : incident, null, 2)),
  );
}

function factsOf({ onset, channel, discarded_tokens, request_id: id, outcome }) {
  const ending = ENDINGS[outcome] ?? h("span", { class: "badge bad" }, "the client got an error");
  const shortId = GENERATED_ID.test(id) ? `${id.slice(0, SHORT_ID_CHARS)}…` : id;
  return dotted(
    onset !== null && `from character ${figure(onset)} of the ${CHANNELS[channel]}`,
    discarded_tokens > 0 && `${count(discarded_tokens, "token")} discarded`,
    id && (outcome ? ending : "still in progress"),
    id && link(`request ${shortId}`, () => filterBy("request_id", id), { title: id }),
  );
}

function record(id, text) {
  const onclick = async ({ currentTarget }) => {
    const copied = await copyText(text, currentTarget.parentElement.querySelector("pre"));
    view.copied = copied ? id : null;
    view.announcement = copied ? "The record was copied." : "The record is selected: copy it with the keyboard.";
    view.draw();
  };
  const button = h("button", { onclick }, "Copy");
  return h("div", { class: "record" }, button, view.copied === id && badge("copied", "good"), h("pre", {}, text));
}

async function copyText(text, element) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Plain HTTP on a LAN has no clipboard API.
    getSelection().selectAllChildren(element);
    return document.execCommand("copy");
  }
}

export function filterBy(name, value) {
  $("filters").reset();
  $("filters").elements[name].value = value;
  $("log-title").focus();
  applyFilters();
}

export function applyFilters() {
  const { backend, model, request_id } = $("filters").elements;
  const id = request_id.value.trim();
  const filters = { backend: backend.value, model: model.value, request_id: id };
  view.filters = Object.fromEntries(Object.entries(filters).filter(([, value]) => value));
  view.records.clear();
  backend.disabled = model.disabled = Boolean(id);
  refresh();
}

export function drawFilters({ backends, models }) {
  const { backend, model } = $("filters").elements;
  for (const [select, any, subjects] of [
    [backend, "All backends", backends],
    [model, "All models", models],
  ]) {
    const values = new Set(["", ...subjects.map(({ name }) => name), select.value]);
    update(select, ...[...values].map((value) => h("option", { value, "data-key": value }, value || any)));
  }
}
