// Which of the waiting requests the inbox lists, and in which order. The terminal's inbox does the same.

import { el, select } from "./dom.js";
import { baseName } from "./text.js";

/** @import { Request } from "./types.js" */

const KEY = "byleave.grouping";

/** @type {Record<string, (request: Request) => string>} The heading of a request's group, which no other group has. */
const GROUPINGS = {
  project: ({ project }) => `${baseName(project)} · ${project}`,
  session: ({ project, agent, session, session_title }) => `${baseName(project)} · ${agent} · ${session_title} (${session})`,
  agent: ({ agent }) => agent,
};

export class Arrangement {
  #filter = el("input", { type: "search", "aria-label": "Filter the requests", placeholder: "Filter", "aria-keyshortcuts": "/" });
  #grouping = select("Group the requests", [["", "Oldest first"], ...Object.keys(GROUPINGS).map(byName)]);
  element = el("div", { class: "controls" }, this.#filter, this.#grouping);

  /**
   * @param {object} listener
   * @param {() => void} listener.changed
   * @param {() => void} listener.finished The person is done with the filter, and their keys are commands again.
   */
  constructor({ changed, finished }) {
    this.#grouping.value = sessionStorage.getItem(KEY) ?? "";
    this.#filter.addEventListener("input", changed);
    this.#grouping.addEventListener("change", () => {
      sessionStorage.setItem(KEY, this.#grouping.value);
      changed();
    });
    this.#filter.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "Escape") return;
      event.preventDefault();
      if (event.key === "Escape") this.#filter.value = "";
      changed();
      finished();
    });
  }

  get isFiltering() {
    return this.#filter.value.trim() !== "";
  }

  focusFilter() {
    this.#filter.select();
    this.#filter.focus();
  }

  /** @param {Request} request */
  groupOf(request) {
    return GROUPINGS[this.#grouping.value]?.(request);
  }

  /** @param {Request} request */
  shows({ id, session, session_title, agent, subagent, project, title, summary }) {
    const text = [id, session, session_title, agent, subagent, project, title, summary].join(" ").toLowerCase();
    return this.#filter.value.toLowerCase().split(/\s+/).every((word) => text.includes(word));
  }

  /**
   * Groups are in the order of their names, so that a new request moves none of them.
   * @param {Request} one
   * @param {Request} other
   */
  #compareGroups(one, other) {
    const [first, second] = [this.groupOf(one) ?? "", this.groupOf(other) ?? ""];
    return Number(first > second) - Number(first < second);
  }

  /** @param {Request[]} waiting Oldest first. */
  arrange(waiting) {
    return waiting.filter((request) => this.shows(request)).sort((one, other) => this.#compareGroups(one, other));
  }

  /**
   * Whether one request stands below another in the list, or would if both still waited.
   * @param {Request} request
   * @param {Request} other
   */
  isBelow(request, other) {
    // Without their Z, these times sort as text, and keep the digits that a Date drops.
    const isLater = request.id !== other.id && request.created_at.slice(0, -1) >= other.created_at.slice(0, -1);
    const byGroup = this.#compareGroups(request, other);
    return byGroup === 0 ? isLater : byGroup > 0;
  }
}

/**
 * @param {string} name
 * @returns {[string, string]}
 */
function byName(name) {
  return [name, `By ${name}`];
}
