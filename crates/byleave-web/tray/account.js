// Signing in and out.

import { explain, isProblem, send } from "./api.js";
import { open } from "./dialog.js";
import { button, byId, el, fill } from "./dom.js";
import { isKept, keep, signOut, token } from "./token.js";

/** @import { Me } from "./types.js" */

const KEEP = "Stay signed in on this device";
export const REFUSED = "The server does not accept that token. It may be mistyped, revoked or replaced.";
const ROLES = {
  agent: "This token can look, but cannot answer requests.",
  approver: "This token can answer requests and change modes.",
  admin: "This token can answer requests and choose any mode.",
};

/**
 * Shows the form until the server has accepted a token.
 * @param {string | undefined} failure Why the person is not signed in, if they have tried.
 * @returns {Promise<void>}
 */
export function signIn(failure) {
  const secret = el("input", { type: "password", required: true, autocomplete: "current-password" });
  const onDevice = el("input", { type: "checkbox" });
  const problem = el("p", { class: "alert", role: "alert" }, failure);
  const form = el(
    "form",
    { class: "card sign-in" },
    el("h2", {}, "Sign in"),
    el("p", {}, "Open the link that ", el("code", {}, "byleave web"), " printed, or paste a token from ", el("code", {}, "byleave tokens add"), "."),
    el("label", { class: "field" }, "Token", secret),
    el("label", { class: "check" }, onDevice, KEEP),
    problem,
    el("button", { class: "primary" }, "Sign in"),
  );
  fill(byId("view"), form);
  secret.focus();
  return new Promise((resolve) => {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      // The whole link will do too.
      const typed = secret.value.trim().replace(/^.*#token=/, "");
      try {
        await send("/me", { secret: typed });
        keep(typed, onDevice.checked);
        resolve();
      } catch (error) {
        fill(problem, isProblem(error, "unauthorized") ? REFUSED : explain(error));
      }
    });
  });
}

/**
 * @param {Me} me
 * @param {{element: HTMLElement, refresh: () => unknown}} devices
 */
export function showAccount({ person, role }, devices) {
  devices.refresh();
  const onDevice = el("input", { type: "checkbox", checked: isKept() });
  onDevice.addEventListener("change", () => keep(token() ?? "", onDevice.checked));
  const dialog = open(
    "Account",
    el("p", {}, "Signed in as ", el("strong", {}, person), `, ${role}. ${ROLES[role]}`),
    el("label", { class: "check" }, onDevice, KEEP),
    role !== "agent" && devices.element,
    el("div", { class: "actions" }, button({}, signOut, "Sign out"), button({}, () => dialog.close(), "Close")),
  );
}
