// The history, one row for each action, the newest first. The address holds the search.

import { drawActivity } from "./activity.js";
import { call, withQuery } from "./api.js";
import { button, el, fill, select } from "./dom.js";
import { List } from "./list.js";
import { poll } from "./pace.js";
import { firstStep } from "./parts.js";
import { baseName, shorten } from "./text.js";

/** @import { Activity, Me, Session, View } from "./types.js" */

const OUTCOMES = ["waiting", "allowed", "running", "succeeded", "failed", "cancelled", "refused", "rejected", "denied", "unanswered"];
const KINDS = "host secret credential push new-host protected outside asked command write read network tool turn undo setting".split(" ");

/** @type {(names: string[]) => [string, string][]} */
const named = (names) => names.map((name) => [name, name.replace("-", " ")]);

/**
 * Replaces all but the first choice, and keeps the one that is made.
 * @param {HTMLSelectElement} element
 * @param {[string, string][]} choices
 * @param {string} chosen
 */
function offer(element, choices, chosen) {
  const all = new Map(choices);
  if (chosen && !all.has(chosen)) all.set(chosen, chosen);
  const options = [...all].map(([value, text]) => Object.assign(el("option", {}, text), { value }));
  fill(element, element.firstElementChild, ...options);
  element.value = chosen;
}

/**
 * @param {Me} me
 * @returns {View}
 */
export function history(me) {
  const time = (/** @type {string} */ label) => el("input", { type: "text", class: "time", "aria-label": label, placeholder: label, list: "times" });
  const text = (/** @type {string} */ label) => el("input", { type: "text", class: "time", "aria-label": label, placeholder: label });
  const whoseChoices = /** @type {[string, string][]} */ ([["", "My history"], ["true", "Everyone's"]]);
  const fields = {
    search: el("input", { type: "search", "aria-label": "Search the history", placeholder: "Search commands, paths, hosts and prompts", "aria-keyshortcuts": "/" }),
    ...(me.role === "admin" && me.is_team && { everyone: select("Whose", whoseChoices) }),
    ...(me.is_team && (me.role === "admin" || me.role === "auditor") && { person: text("Person") }),
    ...(me.is_team && { machine: text("Machine") }),
    project: select("Project", [["", "Any project"]]),
    agent: select("Agent", [["", "Any agent"]]),
    session: select("Session", [["", "Any session"]]),
    outcome: select("Outcome", [["", "Any outcome"], ...named(OUTCOMES)]),
    kind: select("Kind", [["", "Any kind"], ...named(KINDS)]),
    since: time("Since"),
    until: time("Until"),
  };
  const times = el("datalist", { id: "times" }, ...["1h", "today", "yesterday", "7d"].map((value) => el("option", { value })));
  const clear = button({ class: "quiet", hidden: true }, () => show(new URLSearchParams()), "Clear");
  const choosers = el("div", { class: "choosers" }, ...Object.values(fields).slice(1), times, clear);
  const controls = el("div", { class: "controls filters", role: "search" }, fields.search, choosers);

  /** @type {List<Activity>} */
  const list = new List({
    title: "History",
    path: "/activity?limit=50",
    controls,
    empty: () => (clear.hidden ? el("span", {}, "Nothing has happened yet. ", firstStep()) : "Nothing in the history is like that."),
    draw: (activity) => drawActivity(activity, me, { namesSession: true }),
    // Replacing the choices would close a menu that is open.
    drawn: () => me.is_team && !document.activeElement?.matches("select") && offerAll((name) => fields[name].value),
  });

  function search() {
    const given = Object.entries(fields).map(([name, { value }]) => [name, value.trim()]).filter(([, value]) => value);
    clear.hidden = given.length === 0;
    window.history.replaceState(null, "", ["#history", new URLSearchParams(given).toString()].filter(Boolean).join("&"));
    // The server would read a time in its own zone.
    const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
    list.goTo(withQuery("/activity", { ...Object.fromEntries(given), zone, limit: 50 }));
  }

  /** @type {Session[]} */
  let sessions = [];

  /** @param {(name: "project" | "agent" | "session") => string} chosen */
  function offerAll(chosen) {
    // A machine's sessions are not on the server, so its rows have to tell.
    const all = [...sessions, ...list.items.filter(({ machine }) => machine)];
    offer(fields.project, all.flatMap(({ project }) => (project ? [[project, baseName(project)]] : [])), chosen("project"));
    offer(fields.agent, all.flatMap(({ agent }) => (agent ? [[agent, agent]] : [])), chosen("agent"));
    offer(fields.session, sessions.map(({ id, title }) => [id, shorten(title, 50)]), chosen("session"));
  }

  /** @param {URLSearchParams} fragment */
  async function show(fragment) {
    offerAll((name) => fragment.get(name) ?? "");
    for (const [name, field] of Object.entries(fields)) field.value = fragment.get(name) ?? "";
    search();
    sessions = await call("/sessions?limit=200").catch(() => sessions);
    offerAll((name) => fields[name].value);
  }

  /** @param {KeyboardEvent} event */
  function press({ key, ctrlKey, metaKey }) {
    if (key !== "/" || ctrlKey || metaKey) return false;
    fields.search.focus();
    return true;
  }

  fields.search.addEventListener("input", search);
  controls.addEventListener("change", search);
  controls.addEventListener("keydown", ({ key }) => key === "Enter" && search());
  poll(list.element, list.refresh);
  return { element: list.element, show, press, changed: ({ topic }) => topic !== "output" && list.refresh() };
}
