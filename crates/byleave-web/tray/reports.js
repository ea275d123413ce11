// Says what each answer from this page has led to. An approval is good news only once it has been claimed.

import { at, find } from "./api.js";
import { notify } from "./notice.js";
import { paced } from "./pace.js";
import { LIFETIMES, claimReport } from "./words.js";

/** @import { Answer, Change, Request } from "./types.js" */

export class Reports {
  /** @type {Map<string, {heading: string, notice: HTMLElement}>} The approvals that wait for their claim, by request. */
  #unclaimed = new Map();
  #check = paced(() => this.#read());

  /**
   * @param {Request} request
   * @param {Answer} answer
   */
  add(request, answer) {
    if (answer.decision === "reject") {
      notify("plain", answer.stop ? "Rejected, and the turn is stopped:" : "Rejected:", request.summary);
      return;
    }
    const heading = answer.for ? `Allowed, and saved ${LIFETIMES.get(answer.for)}:` : "Allowed once:";
    this.#unclaimed.set(request.id, { heading, notice: notify("plain", heading, request.summary, claimReport(request)) });
    // The claim's event may have come before the answer's reply.
    this.#check();
  }

  /** @param {Change} change */
  changed({ topic, id = "" }) {
    if (topic === "reset" || (topic === "claim" && this.#unclaimed.has(id))) this.#check();
  }

  async #read() {
    for (const [id, { heading, notice }] of this.#unclaimed) {
      /** @type {Request | null} */
      const request = await find(at("requests", id));
      if (request?.claim === "pending") continue;
      this.#unclaimed.delete(id);
      if (request?.claim === "refused") {
        notice.remove();
        notify("bad", "Allowed, but not run:", request.summary, claimReport(request));
      } else if (request && notice.isConnected) {
        notify("good", heading, request.summary, claimReport(request));
      }
    }
  }
}
