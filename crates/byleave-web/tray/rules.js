// The rules that "Allow always" has saved.

import { at, call } from "./api.js";
import { moment } from "./clock.js";
import { confirm } from "./dialog.js";
import { button, el } from "./dom.js";
import { List } from "./list.js";
import { notify } from "./notice.js";
import { meta } from "./parts.js";
import { drawScope } from "./scope.js";
import { shorten } from "./text.js";

/** @import { Me, Rule, View } from "./types.js" */

/** @param {Rule} rule */
function askRevoke({ id, scope }) {
  async function act() {
    await call(at("rules", id), "DELETE");
    notify("good", "Revoked:", scope.patterns.join(", "));
  }
  confirm(
    { title: "Revoke this rule?", verb: "Revoke", tone: "danger", act },
    el("ul", { class: "scopes" }, el("li", {}, drawScope(scope))),
    el("p", {}, "What it allowed will ask again."),
  );
}

/**
 * @param {Me} me
 * @returns {View}
 */
export function rules(me) {
  /** @param {Rule} rule */
  function draw(rule) {
    const label = `Revoke ${shorten(rule.scope.patterns.join(", "), 80)}`;
    const lifetime = rule.for === "always" ? "always" : `for one ${rule.for}`;
    return el(
      "div",
      { class: "item" },
      el("div", {}, drawScope(rule.scope), meta(lifetime, rule.project, moment(rule.created_at))),
      button({ "data-id": rule.id, "aria-label": label, disabled: me.role === "agent" }, () => askRevoke(rule), "Revoke"),
    );
  }
  const empty = "No rule is saved. “Allow always” saves one; rules in policy files are not listed here.";
  const list = new List({ title: "Saved rules", path: "/rules?limit=50", empty, draw });
  // A rule also goes when its turn or its session ends.
  return { element: list.element, changed: ({ topic }) => topic !== "output" && list.refresh() };
}
