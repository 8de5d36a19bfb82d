// Draws the sections, and starts the page.

import { $, h, update } from "./dom.js";
import { historyCard } from "./history.js";
import { applyFilters, drawFilters, incidentList } from "./incidents.js";
import { modelCards } from "./models.js";
import { icon } from "./parts.js";
import { refresh, signIn, view } from "./store.js";
import { stories } from "./story.js";
import { about, totals, verdict } from "./summary.js";
import { usageCard } from "./usage.js";

view.draw = () => {
  const { status, trouble } = view;
  const [tone, headline, ...details] = verdict();
  const banner = h("div", { class: `verdict ${tone}` }, icon(tone), h("div", {}, h("h1", {}, headline), details));
  document.title = `${headline} · llm-gateway`;
  update($("verdict"), banner);
  $("verdict").classList.toggle("pinned", Boolean(trouble));
  update($("notice"), view.announcement);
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
  update($("history"), historyCard(view));
  $("usage").hidden = !status.usage.length;
  update($("usage"), usageCard(status));
  update($("stories"), stories(view.story));
  update($("incidents"), incidentList());
  drawFilters(status);
};

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn($("key").value.trim());
  $("sign-in").reset();
});
$("filters").addEventListener("submit", (event) => event.preventDefault());
$("filters").addEventListener("input", applyFilters);
refresh();
