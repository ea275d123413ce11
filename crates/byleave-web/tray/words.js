// byleave's names for states, modes and scopes, as the dock and the command line say them.

/** @import { Provenance, Request, Scope } from "./types.js" */

export const FULL_ACCESS_WARNING =
  "full-access runs every command on the host, with your rights, and asks only where a rule says so.";

export const MODES = new Map([
  ["ask-always", "Ask every time, even to read"],
  ["read-only", "Read and run commands; ask to change anything"],
  ["ask", "Read freely; ask for commands and changes"],
  ["sandbox", "Work freely in the sandbox; ask to leave it"],
  ["full-access", "Run everything on the host, unasked"],
]);

export const LIFETIMES = new Map([
  ["turn", "for this turn"],
  ["session", "for this session"],
  ["always", "for every session"],
]);

const ENDINGS = new Map([
  ["allowed", "was already allowed"],
  ["rejected", "was already rejected"],
  ["denied", "was denied by the policy"],
  ["expired", "expired without an answer"],
  ["disconnected", "ended when its asker went away"],
  ["superseded", "was replaced by a newer request for the same call"],
  ["turn_ended", "ended with its turn"],
  ["session_ended", "ended with its session"],
  ["mode_changed", "ended when the session's mode changed"],
  ["broker_restarted", "ended when the broker restarted"],
  ["cancelled", "was taken back"],
  ["answered_in_agent", "was answered in the agent's own dialog"],
]);

/**
 * How a request ended, in a sentence.
 * @param {Request} request
 */
export function ending({ state, answered_by }) {
  const by = answered_by && (state === "allowed" || state === "rejected") ? ` by ${answered_by}` : "";
  return `This request ${ENDINGS.get(state) ?? `is ${state}`}${by}.`;
}

/**
 * What an approval has led to, in a sentence.
 * @param {Request} request
 */
export function claimReport({ claim, claim_reason }) {
  if (claim === "pending") return "It has not started yet.";
  if (claim === "claimed") return "It was started.";
  if (claim === "refused") return `Nothing ran: ${claim_reason?.replace(/\.+$/, "")}.`;
  return null;
}

/** @param {string[]} groups Completes "someone else in …". */
export function groupNames(groups) {
  return `the ${groups.length === 1 ? "group" : "groups"} ${groups.join(" and ")}`;
}

/** @param {Provenance} flags */
export function provenance({ external, secret }) {
  const seen = [external && "seen external content", secret && "read a secret"].filter(Boolean);
  return seen.length > 0 ? `has ${seen.join(" and ")}` : null;
}

/** @param {Scope} scope */
export function reach({ host, ordinary_files_only, secrets, when_exposed }) {
  const remarks = [
    host && "on the host too",
    ordinary_files_only && "no secrets or protected files",
    secrets?.length && `with the secret ${secrets.join(", ")}`,
    when_exposed && "even after reading a secret",
  ];
  return remarks.filter(Boolean).join(", ");
}
