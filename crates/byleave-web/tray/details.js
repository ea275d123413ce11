// All that the history keeps of one action: the whole of it, who or what allowed it, and the way to its diff.

import { at, call, withQuery } from "./api.js";
import { showChanges } from "./changes.js";
import { moment } from "./clock.js";
import { button, el, fill, link } from "./dom.js";
import { Listing } from "./listing.js";
import { showWhole } from "./pager.js";
import { facts, meta, prose, whose } from "./parts.js";
import { lines } from "./sheet.js";
import { baseName } from "./text.js";

/** @import { Line } from "./sheet.js" */
/** @import { Activity, ActivityDetails, Me } from "./types.js" */

const SHOWN_ROWS = 18;
const SHOWN_ENTRIES = 8;

/** @param {Line[]} content */
function drawContent(content) {
  const showAll = () => showWhole({ title: "The whole action", command: [], content, facts: [], marked: [] });
  const attributes = { class: "listing", role: "group", "aria-label": "The action" };
  return el("div", attributes, ...new Listing(content, []).excerpt(SHOWN_ROWS, showAll));
}

/** @param {string} summary It has at most 2,000 characters. */
export function drawSummary(summary) {
  return drawContent(lines("plain", summary.trimEnd()));
}

/** @param {Activity} activity If so, its `by` names only what has asked. */
export function lacksAnswer({ outcome }) {
  return outcome === "waiting" || outcome === "unanswered";
}

/**
 * Who or what decided. Each rule is a link, unless it is a machine's.
 * @param {Activity} activity
 */
export function drawDecider({ by, rules, machine }) {
  const parts = by.split(", ").map((name) => {
    const rule = rules.find(({ origin }) => origin === name);
    if (!rule) return name;
    return machine ? baseName(name) : link({ rule: rule.id }, baseName(name));
  });
  return el("span", {}, ...parts.flatMap((part, index) => [index > 0 && ", ", part]));
}

/**
 * Changes are recorded by turn, so a diff can have the work of the turn's other actions in it.
 * @param {ActivityDetails} details
 * @param {Me} me
 */
function changesButton({ session, turn, files, confinement, may_have_changed_files }, me) {
  if (!me.can_undo || !session || !turn || !may_have_changed_files) return null;
  const file = confinement === null && files.length === 1 ? files[0] : undefined;
  const label = file ? "What its turn changed in this file" : "What its turn changed";
  return el("p", {}, button({}, () => showChanges(session, { turn, file }), label));
}

/**
 * The action of a request or a job. Its summary stands in until the history has answered, or if it has no more.
 * @param {{request: string} | {job: string}} which
 * @param {string} summary
 * @param {Me} me
 */
export function drawWhole(which, summary, me) {
  const element = el("div", { class: "stack" }, drawSummary(summary));
  async function load() {
    /** @type {Activity[]} */
    const [activity] = await call(withQuery("/activity", which));
    if (!activity) return;
    /** @type {ActivityDetails} */
    const details = await call(at("activity", String(activity.number)));
    fill(element, details.content.length > 0 ? drawContent(details.content) : drawSummary(summary), changesButton(details, me));
  }
  load().catch(console.warn);
  return element;
}

/**
 * @param {ActivityDetails} details
 * @param {Me} me
 */
export function drawDetails(details, me) {
  const { content, summary, reason, intent, confinement, rules, entries, request, job, session } = details;
  // A machine's rules and jobs have no page here, and an auditor sees no other page.
  const isLinked = !details.machine && me.role !== "auditor";
  const drawRule = (/** @type {string} */ id, /** @type {HTMLElement} */ code) => el("div", {}, isLinked ? link({ rule: id }, code) : code);
  const ruleTexts = rules.filter(({ text }) => text).map(({ id, text }) => drawRule(id, el("code", {}, text)));
  const seal = entries.find((entry) => entry.seal)?.seal;
  const steps = entries.slice(0, SHOWN_ENTRIES).map(({ at, event, outcome, by }) => meta(moment(at), `${event}: ${outcome}`, by));
  const related = isLinked ? [request && link({ request }, `request ${request}`), job && link({ job }, `job ${job}`)] : [];
  return [
    content.length > 0 ? drawContent(content) : summary && drawSummary(summary),
    facts([
      [lacksAnswer(details) ? "Asked by" : "By", drawDecider(details)],
      ["Part of", details.part_of && el("code", {}, details.part_of)],
      ["Rule", ruleTexts.length > 0 && el("div", {}, ...ruleTexts)],
      ["Because", reason && prose(reason)],
      ["Place", confinement && (confinement === "host" ? "ON THE HOST, with your rights" : "in the sandbox")],
      ["Agent says", intent && `“${intent}”`],
      ["Session", session && meta(...whose(details, { isLinked }))],
      ["Seal", seal && el("code", {}, seal)],
      ["Steps", el("div", {}, ...steps)],
      ["See also", related.some(Boolean) && meta(...related)],
    ]),
    changesButton(details, me),
  ];
}
