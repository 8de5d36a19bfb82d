// Words, and the small parts that the sections share.

import { h, present, svg } from "./dom.js";

const FLOOD_CHARS = 32;
const FLOOD_UNIT_CHARS = 8;

// Any other state or kind of incident is bad.
const TONES = {
  good: ["healthy", "returned", "awake", "resumed", "readmitted", "rescue", "cleared"],
  warn: [
    "starting",
    "suspect",
    "busy",
    "no_route",
    "doubtful",
    "repeated_calls",
    "meant",
    "restarted",
    "flushed",
    "long_thought",
    "out of rotation",
  ],
  idle: ["draining", "asleep", "mended", "cancelled"],
};
const RING = "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13z";
const ICONS = {
  good: `${RING}M5.2 8.2l2 2l3.6-4`,
  warn: "M8 2l6.5 12h-13zM8 6.5v3M8 11.8v.1",
  bad: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8h-5.4l-3.8-3.8v-5.4zM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  idle: `${RING}M6.4 5.8v4.4M9.6 5.8v4.4`,
};

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const figure = (number) => number.toLocaleString("en");
export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hourCycle: "h23" });
export const dotted = (...parts) => present(parts).flatMap((part, index) => (index ? [" · ", part] : [part]));
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "bad";
export const quiet = (...children) => h("div", { class: "quiet" }, children);
export const link = (label, onclick, attributes) => h("button", { class: "link", onclick, ...attributes }, label);

export const icon = (tone) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[tone] }));
export const badge = (word, tone = toneOf(word)) => h("span", { class: `badge ${tone}` }, icon(tone), word);

export function span(seconds) {
  const [unit, size] = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(Math.floor(seconds / size), 0)}\u00a0${unit}`;
}

export function moment(seconds) {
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
export function evidence({ excerpt, onset, detected_at }) {
  if (!excerpt) return null;
  const isUnit = onset !== null && excerpt.length <= FLOOD_UNIT_CHARS;
  const copies = isUnit ? Math.min(FLOOD_CHARS, detected_at - onset) / excerpt.length : 1;
  return h("div", { class: "evidence" }, h("mark", {}, visible(excerpt.repeat(Math.max(copies, 1)))));
}

/** One bar for each step. A step with trips has a dot beneath it too, so they are not told by colour alone. */
export function plot({ attempts, trips }, peak) {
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
