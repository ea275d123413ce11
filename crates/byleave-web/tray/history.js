// Every decision, answer, claim, exit and mode change, the newest first.

import { moment } from "./clock.js";
import { el } from "./dom.js";
import { List } from "./list.js";
import { badge, meta } from "./parts.js";

/** @import { Entry, View } from "./types.js" */

/** What runs unasked is logged without an event. */
const POLL_MS = 5000;

/** @param {Entry} entry */
function draw({ at, event, outcome, by, summary }) {
  return el("div", { class: "entry" }, el("span", {}, badge(outcome)), el("code", {}, summary), meta(event, by), moment(at));
}

/** @returns {View} */
export function history() {
  const list = new List({ title: "History", path: "/history?limit=50", empty: "Nothing has happened yet.", draw });
  setInterval(() => list.element.isConnected && !document.hidden && list.refresh(), POLL_MS);
  return { element: list.element, changed: ({ topic }) => topic !== "output" && list.refresh() };
}
