// The confirmation behind "Allow always". What it shows is what it sends.

import { confirm, options } from "./dialog.js";
import { button, cap, el, fill, isTyping } from "./dom.js";
import { reach } from "./words.js";

/** @import { Request, Scope } from "./types.js" */

const LIFETIMES = [
  { value: "turn", label: "This turn", detail: "Until the agent finishes this prompt" },
  { value: "session", label: "This session", detail: "Until this conversation ends" },
  { value: "always", label: "Always", detail: "In this project, until you revoke it" },
];

/** @param {Scope} scope */
export function drawScope(scope) {
  const limits = reach(scope);
  return el(
    "span",
    { class: "scope" },
    el("span", { class: "badge" }, scope.subject),
    " ",
    el("code", {}, scope.patterns.join(", ")),
    " ",
    limits && el("span", { class: `badge ${scope.host ? "host" : ""}` }, limits),
  );
}

/**
 * @param {Request} request
 * @param {(lifetime: string, scope: Scope[]) => Promise<void>} save
 */
export function askScope(request, save) {
  const scope = structuredClone(request.scope);
  // An input shows invisible characters as nothing and scrolls its text, so the escaped rule stays above it.
  const shown = el("ul", { class: "scopes" });
  const draw = () => fill(shown, ...scope.map((rule) => el("li", {}, drawScope(rule))));
  const inputs = scope.flatMap(({ subject, patterns }) =>
    patterns.map((pattern, index) => {
      const label = `Pattern of the ${subject} rule`;
      const input = el("input", { type: "text", "aria-label": label, spellcheck: "false", autocapitalize: "off" });
      input.value = pattern;
      input.addEventListener("input", () => {
        patterns[index] = input.value;
        draw();
      });
      return input;
    }),
  );
  const editor = el("div", { class: "patterns", hidden: true }, ...inputs);
  const edit = button({ class: "quiet", "aria-keyshortcuts": "e" }, startEditing, "Edit the pattern", cap("e"));
  function startEditing() {
    [editor.hidden, edit.hidden] = [false, true];
    inputs[0]?.focus();
  }
  draw();

  const lifetime = options("For how long", LIFETIMES, "always");
  const dialog = confirm(
    { title: "Allow always", verb: "Save and allow", tone: "primary", isGuarded: true, act: () => save(lifetime.value(), scope) },
    el("p", {}, "In ", el("code", {}, request.project), ", also allow:"),
    shown,
    edit,
    editor,
    lifetime.element,
  );
  dialog.addEventListener("keydown", (event) => {
    if (event.key !== "e" || isTyping(event) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    startEditing();
  });
  return dialog;
}
