// Who used what.

import { h } from "./dom.js";
import { count, figure, link, quiet } from "./parts.js";
import { save, toggle, view } from "./store.js";

const UNFOLDED_ACCOUNTS = 8;
const COLUMNS = { requests: "Requests", prompt_tokens: "Prompt tokens", completion_tokens: "Completion tokens" };

export function usageCard({ usage, store }) {
  const open = view.unfolded.has("usage");
  const label = open ? "Show only the heaviest" : `Show all ${usage.length}`;
  const fold = link(label, () => toggle("usage"), { "aria-expanded": open });
  const names = ["Key", "Model", ...Object.values(COLUMNS)].map((name) => h("th", { scope: "col" }, name));
  const rows = usage.slice(0, open ? Infinity : UNFOLDED_ACCOUNTS).map(account);
  const download = link("Download by day, as CSV", () => save("usage?format=csv", "usage.csv"), {
    class: "link aside",
  });
  const since = store.path ? `in the last ${count(store.keep_days, "day")}` : "since the gateway started";
  return [
    h("div", { class: "card-head" }, h("h2", { id: "usage-title" }, "Usage"), quiet(since), download),
    h("table", {}, h("thead", {}, h("tr", {}, names)), h("tbody", {}, rows)),
    usage.length > UNFOLDED_ACCOUNTS && h("div", { class: "card-foot" }, fold),
  ];
}

function account(used) {
  const cell = ([name, label]) => h("td", { "data-label": label }, figure(used[name]));
  return h("tr", {}, h("th", { scope: "row" }, used.key), h("td", {}, used.model), Object.entries(COLUMNS).map(cell));
}
