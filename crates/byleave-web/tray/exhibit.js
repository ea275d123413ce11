// Draws a sheet: where it runs, what it does, and why it asks.

import { button, el } from "./dom.js";
import { Listing } from "./listing.js";
import { counted, shorten } from "./text.js";

/** @import { Sheet } from "./sheet.js" */
/** @import { Confinement } from "./types.js" */

const COMMAND_ROWS = 12;
const CONTENT_ROWS = 18;
const MAX_ALIKE = 4;
const MAX_FACT = 400;
const WEIGHTY = ["Warning", "Session", "May change", "May read", "May reach"];

/** @param {Confinement | null} confinement */
export function drawPlace(confinement) {
  if (!confinement) return null;
  const text = confinement === "host" ? "Runs ON THE HOST, with your rights" : "Runs in the sandbox";
  return el("p", { class: `place ${confinement}` }, text);
}

/**
 * The command is cut apart from the rest, so that a long script cannot push its end out of sight.
 * @param {Sheet} sheet
 * @param {() => void} showAll
 */
export function drawSheet({ command, content, marked, facts }, showAll) {
  /** @type {(lines: Sheet["content"], limit: number, label: string) => HTMLElement | false} */
  const listing = (lines, limit, label) =>
    lines.length > 0 &&
    el("div", { class: "listing", role: "group", "aria-label": label }, ...new Listing(lines, marked).excerpt(limit, showAll));
  return [
    listing(command, COMMAND_ROWS, "Command"),
    listing(content, command.length > 0 ? COMMAND_ROWS : CONTENT_ROWS, "Content"),
    drawFacts(facts, showAll),
  ];
}

/**
 * @param {Sheet["facts"]} facts
 * @param {() => void} showAll
 */
function drawFacts(facts, showAll) {
  const list = el("dl", { class: "facts" });
  const more = (/** @type {string} */ text) => button({ class: "link" }, showAll, `${text}. Show all`);
  for (const label of new Set(facts.map(([label]) => label))) {
    const values = facts.filter((fact) => fact[0] === label).map(([, value]) => value);
    const kind = label === "Agent says" ? "claim" : WEIGHTY.includes(label) ? "weighty" : "";
    list.append(el("dt", {}, label));
    for (const value of values.slice(0, MAX_ALIKE)) {
      const short = shorten(value, MAX_FACT);
      list.append(el("dd", { class: kind }, short, short !== value && " ", short !== value && more("Shortened")));
    }
    if (values.length > MAX_ALIKE) list.append(el("dd", {}, more(`${counted(values.length - MAX_ALIKE, "other")} not shown`)));
  }
  return list;
}
