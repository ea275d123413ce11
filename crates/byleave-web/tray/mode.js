// Changes a session's mode.

import { at, call } from "./api.js";
import { confirm, options, warning } from "./dialog.js";
import { el } from "./dom.js";
import { notify } from "./notice.js";
import { shorten } from "./text.js";
import { FULL_ACCESS_WARNING, MODES } from "./words.js";

/** @import { Me, Session } from "./types.js" */

/** @param {Session} session */
export function sessionName({ title }) {
  return shorten(title, 40);
}

/**
 * @param {Session} session
 * @param {Me} me
 */
export function askMode(session, me) {
  const all = [...MODES].map(([mode, detail]) => {
    const isDisabled = mode === "full-access" && me.role !== "admin";
    return { value: mode, label: mode, detail: isDisabled ? `${detail}. Only an admin can choose it` : detail, isDisabled };
  });
  const modes = options("Mode", all, session.mode);
  const fullAccess = warning();
  modes.element.addEventListener("change", () => {
    fullAccess.show(modes.value() === "full-access" && session.mode !== "full-access" ? FULL_ACCESS_WARNING : null);
  });
  async function act() {
    const change = { mode: modes.value(), accept_warning: fullAccess.isAccepted() };
    /** @type {Session} */
    const changed = await call(`${at("sessions", session.id)}/mode`, "PUT", change);
    notify("good", `Session ${sessionName(changed)} is in ${changed.mode} mode.`);
  }
  return confirm(
    { title: "Change the mode", verb: "Change mode", tone: "primary", act },
    el("p", {}, "A change ends the waiting requests of ", el("code", {}, sessionName(session)), ". A tighter mode also cancels the jobs that exceed it."),
    modes.element,
    fullAccess.element,
  );
}
