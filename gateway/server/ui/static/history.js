// The last day or month, at a glance.

import { h, svg } from "./dom.js";
import { badge, count, dotted, figure, moment, quiet, sum } from "./parts.js";
import { refresh, view } from "./store.js";

const SPANS = { day: "Last day", month: "Last month" };
const DAY_SECONDS = 86400;
const TICKS = 4;
const COLOURS = 5;
const LISTED_EVENTS = 4;
const LEAST_PERCENT = 5; // so that one failure among thousands still shows

// From the bottom of a bar up.
const ENDINGS = [
  { name: "failed", results: ["failed", "refused", "abandoned"], paint: "failed" },
  { name: "flawed", results: ["doubtful", "truncated", "let_through"], paint: "flawed" },
  { name: "rescued", results: ["rescued"], paint: "rescued" },
  { name: "whole at once", results: ["whole"], paint: "whole" },
];
const EVENTS = {
  quarantined: { sign: "◆", noun: "quarantine" },
  restarted: { sign: "▲", noun: "restart" },
  down: { sign: "▼", noun: "outage" },
  gave_up: { sign: "■", noun: "abandoned cure" },
};

const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const added = (rows, steps) => Array.from({ length: steps }, (_, step) => sum(rows.map((row) => row[step] ?? 0)));

export function historyCard({ history, status }) {
  const head = h("div", { class: "card-head" }, h("h2", { id: "history-title" }, "History"));
  if (!history)
    return [head, h("div", { class: "card-foot" }, "The history could not be read. This page keeps trying.")];
  const steps = history.answers.whole.length;
  const axis = { start: history.start, step: history.step_seconds, steps };
  const endings = ENDINGS.map((each) => ({
    ...each,
    values: added(
      each.results.map((r) => history.answers[r]),
      steps,
    ),
  }));
  const events = history.events.filter(({ kind }) => kind in EVENTS).sort((one, other) => other.time - one.time);
  const [tokens, speeds] = [byKey(history.tokens, steps), byBackend(history.speeds)];
  head.append(...glance(endings, events), h("div", { class: "spans" }, Object.entries(SPANS).map(spanButton)));
  return [
    head,
    h(
      "div",
      { class: "charts" },
      chart("Answers", endings, bars, axis, { events, legend: totalOf }),
      chart("Tokens by key", tokens, bars, axis, { legend: totalOf }),
      chart("Tokens a second", speeds, lines, axis, { events, legend: ({ name }) => name }),
    ),
    events.length > 0 && eventList(events),
    status.gateways.length > 1 &&
      h("div", { class: "card-foot" }, `These are the figures of gateway ${history.gateway} alone.`),
  ];
}

function spanButton([span, label]) {
  const onclick = () => {
    view.span = span;
    refresh();
  };
  return h("button", { onclick, "aria-pressed": view.span === span }, label);
}

function glance(endings, events) {
  const [failed, flawed, ...sound] = endings.map(({ values }) => sum(values));
  const all = failed + flawed + sum(sound);
  const words =
    failed + flawed
      ? `${figure(failed + flawed)} of ${count(all, "answer")} not whole`
      : `${count(all, "answer")}, all whole`;
  const happened = Object.entries(EVENTS).map(([kind, { sign, noun }]) => {
    const times = events.filter((event) => event.kind === kind).length;
    return times > 0 && `${sign}\u00a0${count(times, noun)}`;
  });
  return [
    all ? badge(words, failed ? "bad" : flawed ? "warn" : "good") : badge("no requests", "idle"),
    quiet(dotted(...happened)),
  ];
}

const totalOf = ({ name, values }) => `${name} ${brief(sum(values))}`;

function byKey(tokens, steps) {
  const keys = Object.entries(tokens).sort(([, one], [, other]) => sum(other) - sum(one));
  const series = keys.slice(0, COLOURS).map(([name, values], rank) => ({ name, values, paint: `hue-${rank}` }));
  const others = keys.slice(COLOURS).map(([, values]) => values);
  const rest = { name: count(others.length, "other key"), values: added(others, steps), paint: "hue-other" };
  return others.length ? [...series, rest] : series;
}

/** In a large fleet the slowest get the colours, since they are the ones to look for. */
function byBackend(speeds) {
  const slowest = (values) => Math.min(...values.filter((value) => value !== null));
  const ranked = Object.keys(speeds).sort((one, other) => slowest(speeds[one]) - slowest(speeds[other]));
  const coloured = ranked.slice(0, COLOURS).sort();
  return [
    ...coloured.map((name, rank) => ({ name, values: speeds[name], paint: `hue-${rank}` })),
    ...ranked.slice(COLOURS).map((name) => ({ name, values: speeds[name], paint: "hue-other", unlisted: true })),
  ];
}

/** Positions are percentages, so that a plot fits any width and its text keeps its size. */
function chart(title, series, draw, axis, { events = [], legend }) {
  const { marks, peak } = draw(series, axis.steps);
  const listed = series.filter(({ unlisted }) => !unlisted);
  const label = `${title}: ${listed.map(legend).join(", ") || "none"}`;
  const scale =
    draw === bars
      ? `up to ${brief(peak)} ${axis.step < DAY_SECONDS ? `in ${axis.step / 60} min` : "a day"}`
      : `up to ${brief(peak)}`;
  return h(
    "figure",
    {},
    h("figcaption", {}, h("b", {}, title), quiet(peak > 0 && scale)),
    svg(
      "svg",
      { class: "chart", role: "img", "aria-label": label },
      svg("line", { class: "rule", x1: 0, x2: "100%", y1: "100%", y2: "100%" }),
      ticks(axis),
      marks,
      events.map((event) => eventMark(event, axis)),
      stepTitles(listed, axis),
    ),
    h(
      "ul",
      { class: "legend quiet" },
      listed.map((each) => h("li", { class: each.paint }, legend(each))),
    ),
  );
}

function bars(series, steps) {
  const totals = added(
    series.map(({ values }) => values),
    steps,
  );
  const peak = Math.max(...totals);
  const marks = totals.map((total, step) => {
    const stacked = series.filter(({ values }) => values[step]);
    let [below, top] = [0, 0];
    // Each piece reaches down to the axis and is drawn behind those below it, so a raised one hides little.
    return stacked
      .map(({ values, paint }) => {
        below += values[step];
        top = Math.min(Math.max((100 * below) / peak, top + (top ? 1 : LEAST_PERCENT)), 100);
        const box = { x: `${(100 * step) / steps}%`, width: `${80 / steps}%`, y: `${100 - top}%`, height: `${top}%` };
        return svg("rect", { class: paint, ...box });
      })
      .reverse();
  });
  return { marks, peak };
}

function lines(series, steps) {
  const peak = Math.max(0, ...series.flatMap(({ values }) => values));
  const point = (values, step) => [`${(100 * (step + 0.4)) / steps}%`, `${100 - (100 * values[step]) / peak}%`];
  const marks = series.toReversed().map(({ values, paint }) =>
    values.map((value, step) => {
      if (!value) return null;
      // A step with no neighbour is a line of no length, which its round ends make a dot.
      const [[x1, y1], [x2, y2]] = [point(values, values[step - 1] ? step - 1 : step), point(values, step)];
      return svg("line", { class: `speed ${paint}`, x1, y1, x2, y2 });
    }),
  );
  return { marks, peak };
}

/** The gateway counts days in UTC. */
function timeOf(step, axis) {
  const date = new Date((axis.start + step * axis.step) * 1000);
  if (axis.step < DAY_SECONDS)
    return date.toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  return date.toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });
}

function ticks(axis) {
  return Array.from({ length: TICKS }, (_, tick) => {
    const step = Math.round((tick * axis.steps) / TICKS);
    const x = `${(100 * step) / axis.steps}%`;
    return [
      svg("line", { class: "rule", x1: x, x2: x, y1: 0, y2: "115%" }),
      svg("text", { x, y: "100%", dx: 3, dy: 14 }, timeOf(step, axis)),
    ];
  });
}

function eventMark({ time, kind }, { start, step, steps }) {
  const x = `${Math.min((100 * (time - start)) / (step * steps), 100)}%`;
  return [
    svg("line", { class: "event", x1: x, x2: x, y1: 0, y2: "100%" }),
    svg("text", { class: "event", x, y: kind === "quarantined" ? -13 : -2 }, EVENTS[kind].sign),
  ];
}

function stepTitles(series, axis) {
  return Array.from({ length: axis.steps }, (_, step) => {
    const figures = series
      .filter(({ values }) => values[step])
      .map(({ name, values }) => `${name}: ${figure(values[step])}`);
    const box = { x: `${(100 * step) / axis.steps}%`, width: `${100 / axis.steps}%`, height: "100%" };
    return svg("rect", { class: "step", ...box }, svg("title", {}, [timeOf(step, axis), ...figures].join("\n")));
  });
}

function eventList(events) {
  const item = ({ time, kind, backend }) =>
    h("li", {}, `${EVENTS[kind].sign} `, moment(time), ` ${backend}: ${kind.replace("_", " ")}`);
  const earlier = events.length - LISTED_EVENTS;
  return h(
    "ul",
    { class: "card-foot events" },
    events.slice(0, LISTED_EVENTS).map(item),
    earlier > 0 && h("li", {}, `and ${earlier} earlier`),
  );
}
