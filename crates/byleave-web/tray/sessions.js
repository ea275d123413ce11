// The open sessions, and their modes.

import { moment } from "./clock.js";
import { button, el } from "./dom.js";
import { List } from "./list.js";
import { askMode, sessionName } from "./mode.js";
import { badge, meta } from "./parts.js";
import { MODES, provenance } from "./words.js";

/** @import { Me, Session, View } from "./types.js" */

/**
 * @param {Me} me
 * @returns {View}
 */
export function sessions(me) {
  /** @param {Session} session */
  function draw(session) {
    const { id, agent, owner, workspace, mode, created_at } = session;
    const [name, exposure] = [sessionName(session), provenance(session.provenance)];
    return el(
      "div",
      { class: "item" },
      el(
        "div",
        {},
        el("strong", {}, name),
        meta(agent, owner !== me.name && `owned by ${owner}`, workspace, moment(created_at)),
        el("span", {}, badge(mode), " ", MODES.get(mode)),
        exposure && el("span", { class: "weighty" }, `It ${exposure}`),
        session.agent_confinement === "host" && el("span", { class: "weighty" }, "Agent unconfined: its own process runs on the host"),
      ),
      button({ "data-id": id, "aria-label": `Change mode of ${name}` }, () => askMode(session, me), "Change mode"),
    );
  }
  const list = new List({ title: "Open sessions", path: "/sessions?open=true&limit=50", empty: "No session is open.", draw });
  return { element: list.element, changed: ({ topic }) => (topic === "session" || topic === "reset") && list.refresh() };
}
