// One row of history, which opens to its details.

import { at, call, explain } from "./api.js";
import { moment } from "./clock.js";
import { drawDecider, drawDetails, lacksAnswer } from "./details.js";
import { el, fill } from "./dom.js";
import { badge, meta, whose } from "./parts.js";
import { oneLine, shorten } from "./text.js";

/** @import { Child } from "./dom.js" */
/** @import { Activity, Me } from "./types.js" */

const REFUSALS = ["rejected", "denied", "unanswered", "refused"];

/**
 * A row whose content is fetched each time that it is opened.
 * @param {string} kind Its class.
 * @param {Child[]} summary
 * @param {() => Promise<Child[]>} load
 */
export function disclosure(kind, summary, load) {
  const body = el("div", { class: "opened" });
  const element = el("details", { class: kind }, el("summary", {}, ...summary), body);
  element.addEventListener("toggle", async () => {
    fill(body, element.open && el("p", { class: "note" }, "Loading…"));
    if (!element.open) return;
    const content = await load().catch((error) => [el("p", { class: "alert" }, explain(error))]);
    if (element.open) fill(body, ...content);
  });
  return element;
}

/**
 * A file of the workspace goes by its path in there.
 * @param {Activity} activity
 */
function shortSummary({ summary, workspace, confinement }) {
  const relative = (/** @type {string} */ part) => (part.startsWith(`${workspace}/`) ? part.slice(`${workspace}/`.length) : part);
  return shorten((confinement ? summary : summary.split(", ").map(relative).join(", ")).trimEnd(), 140);
}

/** @param {string} mark */
function drawMark(mark) {
  return el("span", { class: `badge ${mark === "host" ? "host" : "warning"}` }, mark === "host" ? "HOST" : mark.replace("-", " "));
}

/**
 * @param {Activity} activity
 * @param {Me} me
 * @param {{namesSession: boolean}} options
 */
export function drawActivity(activity, me, { namesSession }) {
  const { number, label, marks, outcome, reason, times, subagent, part_of, intent } = activity;
  const isAction = outcome !== "done";
  const standsOut = marks.length > 0 || REFUSALS.includes(outcome);
  const owner = namesSession ? whose(activity, { isLinked: false }) : [subagent && `subagent ${subagent}`];
  // A link inside a summary could not be reached by every screen reader, so the rule is a link once the row is open.
  const decider = (namesSession || standsOut || !isAction) && `${lacksAnswer(activity) ? "asked by" : "by"} ${drawDecider(activity).textContent}`;
  const purpose = part_of ? `for ${shorten(part_of, 60)}` : label === "tool" && intent && `“${oneLine(intent)}”`;
  const isOthers = me.is_team && !activity.machine && ![me.name, activity.by].includes(activity.person ?? "");
  const notes = [isOthers && activity.person, ...owner, decider, reason && shorten(oneLine(reason), 120), purpose];
  const what = isAction ? el("code", {}, shortSummary(activity)) : el("span", { class: "words" }, shorten(oneLine(activity.summary), 140) || "A new turn");
  const summary = [
    el("span", { class: "outcome" }, isAction ? badge(outcome) : el("span", { class: "badge" }, label)),
    el(
      "span",
      { class: "what" },
      isAction && el("span", { class: "label" }, label),
      what,
      times > 1 && el("span", { class: "label" }, `×${times}`),
      ...marks.filter((mark) => mark !== "asked").map(drawMark),
    ),
    notes.some(Boolean) && meta(...notes),
    moment(activity.at),
  ];
  const load = async () => drawDetails(await call(at("activity", String(number))), me);
  return disclosure(`activity${standsOut ? " stands-out" : ""}`, summary, load);
}
