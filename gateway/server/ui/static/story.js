// One request's story, as the search finds it.

import { h } from "./dom.js";
import { badge, dotted, figure, moment, quiet } from "./parts.js";

const OUTCOMES = {
  ok: ["answered whole", "good"],
  rescued: ["rescued, and answered whole", "good"],
  doubtful: ["answered, but in doubt", "warn"],
  truncated: ["cut back to its sound part", "warn"],
  cancelled: ["the client left", "idle"],
  client_error: ["the client's mistake", "warn"],
};

const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);
const spoken = (label) => label.replaceAll("_", " ");

/** A client may give one id to several requests. */
export const stories = (story) => (story ? [story, ...(story.earlier ?? [])].map(told) : []);

function told(story) {
  const { id, time, key, model, route, outcome, code, attempts, mends } = story;
  const [words, tone] = OUTCOMES[outcome] ?? [spoken(outcome), "bad"];
  const fact = (label, value, format = String) =>
    value !== null && h("div", {}, h("dt", { class: "quiet" }, label), h("dd", {}, format(value)));
  return h(
    "article",
    { class: "request" },
    h("div", {}, h("b", {}, id), " ", badge(words, tone), code && tone !== "idle" && [" ", h("code", {}, code)]),
    quiet(dotted(moment(time), key && `key ${key}`, model, route)),
    h(
      "dl",
      {},
      fact("In the queue", story.queue_seconds, duration),
      fact("To first token", story.first_token_seconds, duration),
      fact("In all", story.seconds, duration),
      fact("Prompt tokens", story.prompt_tokens, figure),
      fact("Cached tokens", story.cached_tokens, figure),
      fact("Completion tokens", story.completion_tokens, figure),
      fact("Finish", story.finish_reason),
      mends.length > 0 && fact("Mended", mends.map(spoken).join(", ")),
    ),
    attempts.length ? h("ol", {}, attempts.map(attempt)) : quiet("It reached no replica."),
  );
}

function attempt({ backend, outcome, seconds, tokens }) {
  const ending = outcome === "ok" ? badge("sound", "good") : badge(spoken(outcome));
  return h("li", {}, h("b", {}, backend), " ", ending, ` after ${duration(seconds)} and ${figure(tokens)} tokens`);
}
