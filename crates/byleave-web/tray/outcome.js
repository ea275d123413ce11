// What became of a request that waits no more.

import { moment } from "./clock.js";
import { el } from "./dom.js";
import { Listing } from "./listing.js";
import { badge, meta, place } from "./parts.js";
import { escape } from "./text.js";
import { claimReport, ending } from "./words.js";

/** @import { Request } from "./types.js" */

/** @param {string} summary Of a request or a job. It has at most 2,000 characters. */
export function drawSummary(summary) {
  const lines = summary.trimEnd().split("\n");
  const listing = new Listing(lines.map((line) => ({ tone: "plain", text: escape(line) })), []);
  const attributes = { class: "listing summary", tabindex: "0", role: "group", "aria-label": "Summary" };
  return el("div", attributes, ...listing.draw(0, listing.rows.length));
}

/** @param {Request} request */
export function stateBadge({ state, claim }) {
  return badge(claim === "refused" ? "not run" : state);
}

/** @param {Request} request */
export function drawOutcome(request) {
  const { title, agent, created_at, summary, message, confinement, job, claim } = request;
  const report = claimReport(request);
  return el(
    "article",
    { class: "card", "aria-labelledby": "outcome-title" },
    el(
      "header",
      {},
      el("div", {}, el("h2", { id: "outcome-title", tabindex: "-1" }, title), el("p", {}, meta(agent, moment(created_at)))),
      el("div", { class: "tools" }, place(confinement), stateBadge(request)),
    ),
    el(
      "div",
      { class: "body" },
      el("p", { class: "verdict" }, ending(request)),
      report && el("p", { class: claim === "refused" ? "alert" : "note" }, report),
      drawSummary(summary),
      message && el("dl", { class: "facts" }, el("dt", {}, "Message"), el("dd", {}, message)),
      job && el("p", {}, el("a", { href: `#job=${encodeURIComponent(job)}` }, "See its job")),
    ),
  );
}
