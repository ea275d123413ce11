// The ports on which a job listens, each with its address once it is opened.

import { at, call, explain } from "./api.js";
import { button, el, fill } from "./dom.js";
import { notify } from "./notice.js";

/** @import { Job, Me, Port } from "./types.js" */

/**
 * @param {Job} job
 * @param {Port} port
 */
async function toggle({ id }, { number, opened_as }) {
  const isOpen = opened_as !== null;
  try {
    await call(`${at("jobs", id)}/ports/${number}`, isOpen ? "DELETE" : "PUT");
  } catch (error) {
    notify("bad", `Port ${number} was not ${isOpen ? "closed" : "opened"}.`, undefined, explain(error));
  }
}

/**
 * @param {Job} job
 * @param {Port} port
 * @param {Me} me
 */
function drawPort(job, port, me) {
  const { number, opened_as } = port;
  const address = `http://localhost:${opened_as}`;
  const state =
    opened_as === null
      ? el("span", { class: "meta" }, "Not open. Only the session's commands can reach it.")
      : el("a", { href: address, target: "_blank", rel: "noreferrer" }, address);
  const label = `${opened_as === null ? "Open" : "Close"} port ${number}`;
  // The second half of a double click would undo the first.
  const control = button({ "data-port": String(number) }, () => toggle(job, port), label);
  control.addEventListener("click", (event) => event.detail > 1 && event.stopImmediatePropagation(), { capture: true });
  return el("li", { class: "item" }, el("div", {}, el("strong", {}, `Port ${number}`), state), me.can_open_ports && control);
}

/**
 * Draws the ports anew, and keeps the focus on the same port's button.
 * @param {HTMLElement} section
 * @param {Job} job
 * @param {Me} me
 */
export function fillPorts(section, job, me) {
  const focused = section.querySelector(":focus")?.getAttribute("data-port");
  section.hidden = job.ports.length === 0;
  fill(section, el("h3", {}, "Ports"), el("ul", { class: "rows" }, ...job.ports.map((port) => drawPort(job, port, me))));
  /** @type {HTMLElement | null} */ (section.querySelector(`[data-port="${focused}"]`))?.focus();
}
