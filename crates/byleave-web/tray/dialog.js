// Modal dialogs. Each is built when it opens and thrown away when it closes, so none remembers anything.

import { explain } from "./api.js";
import { button, cap, el, fill, isTyping } from "./dom.js";
import { Guard } from "./guard.js";

/** @import { Child } from "./dom.js" */

/** @type {WeakSet<HTMLDialogElement>} Those that can no longer be confirmed. */
const disabled = new WeakSet();

/** What an `act` returns when it has put a further question in its dialog. */
export const STAY_OPEN = Symbol("stay open");

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function open(title, ...children) {
  const dialog = el("dialog", { "aria-label": title }, el("h2", { tabindex: "-1" }, title), ...children);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * A dialog that fills the screen. It looks like a page of its own, so the browser's Back closes it.
 * @param {string} title
 * @param {Child[]} children
 */
export function openWhole(title, ...children) {
  const dialog = open(title, ...children);
  dialog.classList.add("whole");
  history.pushState(null, "");
  const isOpen = new AbortController();
  addEventListener("popstate", () => dialog.close(), { signal: isOpen.signal });
  dialog.addEventListener("close", () => isOpen.abort());
  return dialog;
}

/**
 * Says in an open dialog that what it is about has ended. Closing it would lose its text, and send the next keys to
 * whatever lies under it.
 * @param {HTMLDialogElement} dialog
 * @param {string} news
 */
export function tellEnded(dialog, news) {
  const alert = el("p", { class: "alert mild", role: "alert" }, news);
  dialog.querySelector("h2")?.after(alert);
  alert.scrollIntoView({ block: "nearest" });
}

/** @param {HTMLDialogElement} dialog One from `confirm`. */
export function disableConfirming(dialog) {
  disabled.add(dialog);
  dialog.querySelector("[type=submit]")?.setAttribute("disabled", "");
}

/**
 * Asks for a confirmation, and stays open until the server has given its own.
 * @param {object} options
 * @param {string} options.title
 * @param {string} options.verb
 * @param {"primary" | "danger"} options.tone
 * @param {() => Promise<unknown>} options.act What it throws is shown.
 * @param {boolean} [options.isGuarded] For what widens access: the second half of a double click must not confirm it.
 * @param {Child[]} children
 */
export function confirm({ title, verb, tone, act, isGuarded = false }, ...children) {
  const problem = el("p", { class: "alert", role: "alert" });
  const submit = el("button", { type: "submit", class: tone }, verb);
  const back = button({}, () => dialog.close(), "Back");
  const form = el("form", {}, ...children, problem, el("div", { class: "actions" }, back, submit));
  const dialog = open(title, form);
  let isSending = false;
  if (isGuarded) {
    const guard = new Guard(() => (submit.disabled = !guard.isArmed || disabled.has(dialog)));
    guard.hold();
  }
  /** @type {HTMLElement} */ (form.querySelector(":checked, textarea") ?? back).focus();

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isSending || submit.disabled) return;
    isSending = true;
    fill(problem);
    try {
      if ((await act()) !== STAY_OPEN) dialog.close();
    } catch (error) {
      fill(problem, explain(error));
    }
    isSending = false;
  });
  form.addEventListener("keydown", (event) => {
    if (isTyping(event) || event.ctrlKey || event.altKey || event.metaKey || !/^[1-9]$/.test(event.key)) return;
    const radio = /** @type {HTMLElement | undefined} */ (form.querySelectorAll("[type=radio]")[Number(event.key) - 1]);
    radio?.click();
    radio?.focus();
  });
  return dialog;
}

/** A warning that keeps its form from being sent until it is accepted. It starts hidden. */
export function warning() {
  const text = el("p");
  const accepted = el("input", { type: "checkbox" });
  const element = el("div", { class: "alert", role: "alert", hidden: true }, text, el("label", { class: "check" }, accepted, "I accept that"));
  return {
    element,
    isAccepted: () => accepted.checked,
    /** @param {string | null} words Null hides it. Either way, what was accepted before is forgotten. */
    show(words) {
      fill(text, words);
      accepted.checked = false;
      accepted.required = words !== null;
      element.hidden = words === null;
      element.scrollIntoView({ block: "nearest" });
    },
  };
}

/**
 * Numbered options, of which one is chosen.
 * @param {string} legend
 * @param {{value: string, label: string, detail: string, isDisabled?: boolean}[]} all
 * @param {string} chosen
 */
export function options(legend, all, chosen) {
  const labels = all.map(({ value, label, detail, isDisabled = false }, index) =>
    el(
      "label",
      { class: "option" },
      el("input", { type: "radio", name: "option", value, checked: value === chosen, disabled: isDisabled }),
      el("span", {}, el("strong", {}, label), " ", el("small", {}, detail)),
      cap(String(index + 1)),
    ),
  );
  const element = el("fieldset", {}, el("legend", {}, legend), ...labels);
  return { element, value: () => element.querySelector(":checked")?.getAttribute("value") ?? chosen };
}
