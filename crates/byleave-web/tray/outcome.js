// What became of a request that waits no more.

import { moment } from "./clock.js";
import { drawWhole } from "./details.js";
import { el, link } from "./dom.js";
import { badge, facts, meta, place, prose, whose } from "./parts.js";
import { claimReport, ending } from "./words.js";

/** @import { Me, Request } from "./types.js" */

/** @param {Request} request */
export function stateBadge({ state, claim }) {
  return badge(claim === "refused" ? "not run" : state);
}

/**
 * @param {Request} request
 * @param {Me} me
 */
export function drawOutcome(request, me) {
  const { id, title, created_at, settled_at, summary, message, confinement, job, claim } = request;
  const report = claimReport(request);
  const about = meta(...whose(request, { isLinked: true }), id, moment(settled_at ?? created_at));
  return el(
    "article",
    { class: "card", "aria-labelledby": "outcome-title" },
    el(
      "header",
      {},
      el("div", {}, el("h2", { id: "outcome-title", tabindex: "-1" }, title), el("p", {}, about)),
      el("div", { class: "tools" }, place(confinement), stateBadge(request)),
    ),
    el(
      "div",
      { class: "body" },
      el("p", { class: "verdict" }, ending(request)),
      report && el("p", { class: claim === "refused" ? "alert" : "note" }, report),
      drawWhole({ request: id }, summary, me),
      message && facts([["Message", prose(message)]]),
      job && el("p", {}, link({ job }, "See its job")),
    ),
  );
}
