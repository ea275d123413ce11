// Small pieces that several views show.

import { el, link } from "./dom.js";
import { baseName, shorten } from "./text.js";

/** @import { Child } from "./dom.js" */
/** @import { Confinement, Me, Session, Whose } from "./types.js" */

const MAX_TITLE = 48;
const GOOD = /^(allow|allowed|succeeded)\b/;
const BAD = /^(deny|denied|rejected|refused|failed|lost|not run|full-access|revoked)\b/;
const BUSY = /^(queued|running|cancelling|working)$/;

/** @param {string} state A state, an outcome or a mode. */
export function badge(state) {
  const tone = GOOD.test(state) ? "good" : BAD.test(state) ? "bad" : BUSY.test(state) ? "busy" : state === "waiting" ? "warning" : "";
  return el("span", { class: `badge ${tone}` }, state.replaceAll("_", " "));
}

/** @param {Confinement | null} confinement */
export function place(confinement) {
  if (!confinement) return null;
  return el("span", { class: `badge ${confinement}` }, confinement === "host" ? "HOST" : "sandbox");
}

/** @param {Child[]} children */
export function meta(...children) {
  const shown = children.filter(Boolean).map((child) => el("span", {}, child, " "));
  return el("span", { class: "meta" }, ...shown);
}

/** @param {string} title Its session's page has the whole of it. */
function shortTitle(title) {
  const characters = [...title];
  return characters.length > MAX_TITLE ? `${characters.slice(0, MAX_TITLE - 1).join("").trimEnd()}…` : title;
}

/**
 * What a person should know about a session, at a glance.
 * @param {Session} session
 * @param {Me} me
 */
export function remarks({ provenance, agent_confinement, owner, approvers }, me) {
  const warnings = [
    agent_confinement === "host" && "Agent unconfined",
    provenance.external && "Has seen external content",
    provenance.secret && "Has read a secret",
  ];
  const people = [owner !== me.name && `Owned by ${owner}`, approvers.length > 0 && `Given to ${approvers.join(", ")}`];
  const badges = (/** @type {Child[]} */ texts, /** @type {string} */ tone) =>
    texts.filter(Boolean).map((text) => el("span", { class: `badge ${tone}` }, text));
  return [...badges(warnings, "warning"), ...badges(people, "")];
}

/**
 * The machine, the project, the agent, the session and the subagent, for `meta`. A machine's session has no page here.
 * @param {Whose} item
 * @param {{isLinked: boolean}} options A button cannot have a link in it.
 */
export function whose({ project, agent, session, session_title, subagent, machine }, { isLinked }) {
  const title = session && el("span", { title: session_title ?? "" }, shortTitle(session_title || `session ${session}`));
  return [
    machine && `${machine.person} on ${machine.name}`,
    project && el("b", { title: project }, shorten(baseName(project), 40)),
    agent,
    subagent && `subagent ${subagent}`,
    session && isLinked && !machine ? link({ session }, title) : title,
  ];
}

/**
 * Text in which a line break is meant as one.
 * @param {string} text
 */
export function prose(text) {
  return el("div", { class: "prose" }, ...text.trim().split(/\r?\n/).map((line) => el("div", {}, line)));
}

/** @param {[label: string, value: Child][]} all Those with no value are left out. */
export function facts(all) {
  const known = all.filter(([, value]) => value);
  return el("dl", { class: "facts" }, ...known.flatMap(([label, value]) => [el("dt", {}, label), el("dd", {}, value)]));
}

/** What to do first, for a screen that is empty. */
export function firstStep() {
  return el("span", {}, "To start an agent under byleave, run ", el("code", { class: "unbroken" }, "byleave run -- claude"), " in a project.");
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function blank(title, ...children) {
  return el(
    "div",
    { class: "card blank" },
    el("img", { src: "icon.svg", alt: "", width: "48", height: "48" }),
    el("h2", { tabindex: "-1" }, title),
    el("p", {}, ...children),
  );
}
