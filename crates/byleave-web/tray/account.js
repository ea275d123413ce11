// Signing in and out.

import { call, explain, isProblem, send } from "./api.js";
import { open } from "./dialog.js";
import { button, byId, el, fill } from "./dom.js";
import { goToProvider, providerName } from "./provider.js";
import { isKept, keep, signOut, token } from "./token.js";

/** @import { Me } from "./types.js" */

const KEEP = "Stay signed in on this device";
export const REFUSED = "The server does not accept that token. It may be mistyped, revoked or replaced, or have expired.";
const ROLES = {
  agent: "This token can look, but cannot answer requests.",
  approver: "This token can answer requests and change modes.",
  admin: "This token can answer requests and choose any mode.",
  auditor: "This token can read everyone's history, and can change nothing.",
};

/**
 * Shows the form until the server has accepted a token.
 * @param {string | undefined} failure Why the person is not signed in, if they have tried.
 * @returns {Promise<void>}
 */
export async function signIn(failure) {
  const provider = await providerName();
  const secret = el("input", { type: "password", required: true, autocomplete: "current-password" });
  const onDevice = el("input", { type: "checkbox" });
  const problem = el("p", { class: "alert", role: "alert" }, failure);
  const leave = () => goToProvider(onDevice.checked).catch((error) => fill(problem, explain(error)));
  const atProvider = provider !== null && button({ class: "primary" }, leave, `Sign in at ${provider}`);
  const ways = provider === null ? ["Open the link that ", el("code", {}, "byleave web"), " printed, or paste"] : ["Or paste"];
  const form = el(
    "form",
    { class: "card sign-in" },
    el("h2", {}, "Sign in"),
    atProvider,
    el("p", {}, ...ways, " a token from ", el("code", {}, "byleave tokens add"), "."),
    el("label", { class: "field" }, "Token", secret),
    el("label", { class: "check" }, onDevice, KEEP),
    problem,
    el("button", { class: provider === null ? "primary" : "" }, provider === null ? "Sign in" : "Sign in with the token"),
  );
  fill(byId("view"), form);
  (atProvider || secret).focus();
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
export function showAccount({ person, role, groups }, devices) {
  const hasDevices = role !== "agent" && role !== "auditor";
  if (hasDevices) devices.refresh();
  // The token that a sign-in has made ends on the server too.
  const leave = () => call("/sign-in", "DELETE").catch(console.warn).then(signOut);
  const onDevice = el("input", { type: "checkbox", checked: isKept() });
  onDevice.addEventListener("change", () => keep(token() ?? "", onDevice.checked));
  const dialog = open(
    "Account",
    el("p", {}, "Signed in as ", el("strong", {}, person), `, ${role}. ${ROLES[role]}`),
    groups.length > 0 && el("p", {}, `Your groups: ${groups.join(", ")}.`),
    el("label", { class: "check" }, onDevice, KEEP),
    hasDevices && devices.element,
    el("div", { class: "actions" }, button({}, leave, "Sign out"), button({}, () => dialog.close(), "Close")),
  );
}
