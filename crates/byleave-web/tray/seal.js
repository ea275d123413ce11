// The check that stands between a request and its Allow.

import { confinement, summary, title } from "./action.js";

/** @import { Request, Terms } from "./types.js" */

/**
 * Returns the terms with the seal computed from their bytes, or throws why they cannot be trusted.
 * @param {ArrayBuffer} bytes
 * @param {Request[]} copies Every description of the request that the person may have seen.
 * @returns {Promise<{terms: Terms, seal: string}>}
 */
export async function verify(bytes, copies) {
  if (!crypto.subtle) throw new Error("this browser computes a seal only over HTTPS or on localhost");
  const digest = await crypto.subtle.digest("SHA-256", await new Blob(["byleave seal 1\n", bytes]).arrayBuffer());
  const seal = Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
  if (copies.some((request) => request.seal !== seal)) throw new Error("its content does not match its seal");

  /** @type {Terms} */
  const terms = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  const { session, action } = terms;
  /** @type {[keyof Request, unknown][]} */
  const sealed = [
    // A server puts the machine's id before each of its own.
    ["session", copies[0].machine ? `${copies[0].machine.id}-${session}` : session],
    ["effects", action.effects],
    ["confinement", confinement(action)],
    ["summary", summary(action)],
    ["title", title(action)],
  ];
  for (const [field, value] of sealed) {
    if (copies.some((request) => JSON.stringify(request[field]) !== JSON.stringify(value))) {
      throw new Error(`its description does not match its seal (${field})`);
    }
  }
  return { terms, seal };
}
