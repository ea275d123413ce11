// The confirmation behind "Allow always". What it shows is what it sends.

import { explain, isProblem } from "./api.js";
import { STAY_OPEN, confirm, options, warning } from "./dialog.js";
import { button, cap, el, fill, isTyping } from "./dom.js";
import { reach } from "./words.js";

/** @import { Request, Scope } from "./types.js" */

const LIFETIMES = [
  { value: "turn", label: "This turn", detail: "Until the agent finishes this prompt" },
  { value: "session", label: "This session", detail: "Until this conversation ends" },
  { value: "always", label: "Always", detail: "In this project, until you revoke it" },
];

/** @param {Scope[]} scope */
function wildcardHelp(scope) {
  const isForCommand = scope.some(({ subject }) => subject === "command");
  return isForCommand ? "A * at the end stands for any further words, and elsewhere for any text in one word." : "A * stands for any name.";
}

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
 * @param {boolean} isOwn Only a session's owner can save a rule for its whole project.
 * @param {(lifetime: string, scope: Scope[], acceptsWarning: boolean) => Promise<void>} save
 */
export function askScope(request, isOwn, save) {
  const scope = structuredClone(request.scope);
  const tooWide = warning();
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
        tooWide.show(null);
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

  const notOwn = { detail: "Only the session's owner can choose this", isDisabled: true };
  const lifetimes = LIFETIMES.map((option) => (option.value === "always" && !isOwn ? { ...option, ...notOwn } : option));
  const lifetime = options("For how long", lifetimes, isOwn ? "always" : "session");
  async function act() {
    const sent = JSON.stringify(scope);
    try {
      await save(lifetime.value(), scope, tooWide.isAccepted());
    } catch (error) {
      // Only the server decides what is wide. Its warning is about what was sent, which may have been edited since.
      if (!isProblem(error, "wide_scope")) throw error;
      if (JSON.stringify(scope) === sent) tooWide.show(explain(error));
      return STAY_OPEN;
    }
    return undefined;
  }
  const dialog = confirm(
    { title: "Allow always", verb: "Save and allow", tone: "primary", isGuarded: true, act },
    el("p", {}, "In ", el("code", {}, request.project), ", also allow:"),
    shown,
    edit,
    editor,
    el("p", { class: "note" }, wildcardHelp(scope), " Waiting requests that the rule covers are allowed with this one."),
    lifetime.element,
    tooWide.element,
  );
  dialog.addEventListener("keydown", (event) => {
    if (event.key !== "e" || isTyping(event) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    startEditing();
  });
  return dialog;
}
