// The waiting requests, above the settled ones, and the one that is open.

import { at, find, page } from "./api.js";
import { countdown, moment } from "./clock.js";
import { button, el, fill } from "./dom.js";
import { GUARD_MS } from "./guard.js";
import { List, markCurrent, neighbour } from "./list.js";
import { notify } from "./notice.js";
import { drawOutcome } from "./outcome.js";
import { paced } from "./pace.js";
import { badge, blank, meta, place } from "./parts.js";
import { Prompt } from "./prompt.js";
import { shorten } from "./text.js";
import { LIFETIMES, ending } from "./words.js";

/** @import { Answer, Change, Me, Request } from "./types.js" */

/** One page, so that the count is exact up to "99+". */
const WAITING = "/requests?limit=99";
/** When one request takes another's place, a key for the old one may still be on its way. */
const REPLACED_MS = 700;

export class Inbox {
  /** @type {string | undefined} The request that is open, or is being fetched. */
  #id;
  /** @type {Prompt | null} */
  #prompt = null;
  /** @type {Request | null} One that ended while it was open. It stays until a new request arrives. */
  #ended = null;
  /** @type {Set<string>} Seen to be settled. A list that was read just before may still hold them. */
  #gone = new Set();
  /** @type {Set<string> | null} */
  #known = null;
  #pane = el("div", { class: "pane" });
  #check = paced(() => this.#readOpen());
  /** @type {List<Request>} */
  #waiting = new List({
    title: "Waiting",
    path: WAITING,
    empty: "Nothing waits.",
    draw: (request) => this.#row(request),
    drawn: () => this.#listed(),
  });
  /** @type {List<Request>} */
  #settled = new List({
    title: "Recently settled",
    path: "/requests?open=false&limit=8",
    empty: "Nothing yet.",
    draw: (request) => this.#row(request),
    drawn: () => markCurrent(this.#lists, this.#id),
  });
  #lists = el("div", { class: "lists" }, this.#waiting.element, this.#settled.element);
  element = el("div", { class: "split" }, this.#pane, this.#lists);
  #me;
  #listener;

  /**
   * @param {Me} me
   * @param {object} listener
   * @param {(count: number, hasMore: boolean) => void} listener.counted
   * @param {(request: Request) => void} listener.arrived
   * @param {(id: string | undefined) => void} listener.opened
   */
  constructor(me, listener) {
    this.#me = me;
    this.#listener = listener;
  }

  get openId() {
    return this.#id;
  }

  get isPrompting() {
    return this.#prompt !== null;
  }

  /** @param {Change} change */
  changed({ topic, id, state }) {
    if (topic !== "request" && topic !== "reset") return;
    this.#waiting.refresh();
    if (state === "waiting") return;
    this.#settled.refresh();
    if (topic === "reset" || id === this.#id) this.#check();
  }

  /** For when the prompt has been out of sight, or has moved. */
  hold() {
    this.#prompt?.hold();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.ctrlKey || event.metaKey || (event.key !== "j" && event.key !== "k")) {
      return this.#prompt?.press(event) ?? false;
    }
    const id = neighbour(this.#lists, event.key);
    if (id) this.open(id);
    return true;
  }

  /** Opens the waiting request after this one, going round at the end. */
  next() {
    const waiting = this.#candidates();
    const next = waiting[(waiting.findIndex(({ id }) => id === this.#id) + 1) % waiting.length];
    if (next) this.open(next.id);
  }

  /** @param {string} id */
  open(id) {
    this.#ended = null;
    if (id !== this.#id) {
      const listed = [...this.#settled.items, ...this.#candidates()].find((request) => request.id === id);
      if (listed) this.#show(listed, GUARD_MS);
      else this.#put(id, el("p", { class: "note" }, "Loading the request…"));
      if (!listed) this.#check();
    }
    this.hold();
    this.#focus();
    scrollTo(0, 0);
  }

  #candidates() {
    return this.#waiting.items.filter(({ id }) => !this.#gone.has(id));
  }

  #focus() {
    this.#pane.querySelector("h2")?.focus({ preventScroll: true });
  }

  /** @param {Request} request */
  #row({ id, title, summary, agent, state, confinement, created_at, expires_at }) {
    const waits = state === "waiting";
    return button(
      { class: "row", "data-id": id },
      () => this.open(id),
      el("span", { class: "top" }, el("strong", {}, title), waits ? place(confinement) : badge(state)),
      el("code", {}, shorten(summary, 72)),
      meta(agent, waits ? countdown(expires_at) : moment(created_at)),
    );
  }

  async #listed() {
    const waiting = this.#candidates();
    const known = this.#known;
    const fresh = known && this.#waiting.isAtStart ? waiting.find(({ id }) => !known.has(id)) : undefined;
    this.#known = new Set(this.#waiting.items.map(({ id }) => id));
    for (const id of this.#gone) if (!this.#known.has(id)) this.#gone.delete(id);
    if (fresh) this.#listener.arrived(fresh);

    if (this.#id === undefined) {
      this.#advance(GUARD_MS);
    } else if (fresh && this.#ended) {
      notify("plain", `The request that was open ${ending(this.#ended)}:`, this.#ended.summary);
      this.#advance(REPLACED_MS);
    }
    markCurrent(this.#lists, this.#id);
    const first = this.#waiting.isAtStart ? null : await page(WAITING);
    this.#listener.counted(first?.items.length ?? waiting.length, first ? Boolean(first.next) : this.#waiting.hasMore);
  }

  /** @param {number} guardMs */
  #advance(guardMs) {
    const [oldest] = this.#candidates();
    if (oldest) return this.#show(oldest, guardMs);
    if (this.#id === undefined && this.#pane.hasChildNodes()) return;
    this.#put(undefined, blank("Nothing waits for you", "When an agent needs your leave, its request appears here."));
  }

  /** Finds out whether the open request still waits. */
  async #readOpen() {
    const id = this.#id;
    if (id === undefined) return;
    /** @type {Request | null} */
    const request = await find(at("requests", id));
    // While an answer is on its way, only its reply can say whose answer counted.
    if (id !== this.#id || this.#prompt?.isSending) return;
    if (!request) {
      this.#put(id, blank("There is no such request", "It has left the history, or it is not yours to see."));
    } else if (!this.#prompt) {
      if (!this.#pane.querySelector("article")) this.#show(request, GUARD_MS);
    } else if (request.state !== "waiting") {
      this.#gone.add(id);
      this.#show(request, GUARD_MS);
      this.#ended = request;
    }
  }

  /**
   * @param {Request} request
   * @param {number} guardMs
   */
  #show(request, guardMs) {
    if (request.state !== "waiting") return this.#put(request.id, drawOutcome(request));
    const prompt = new Prompt(request, this.#me, {
      answered: (settled, answer) => this.#answered(settled, answer),
      late: (why) => notify("bad", `Your answer came too late, and did not count. ${why}`, request.summary),
      doubted: this.#check,
    });
    this.#put(request.id, prompt.element, prompt);
    prompt.hold(guardMs);
    // Its choices must not come into view without its start.
    if (this.element.isConnected) scrollTo(0, 0);
  }

  /**
   * @param {string | undefined} id
   * @param {HTMLElement | null} content
   * @param {Prompt | null} prompt
   */
  #put(id, content, prompt = null) {
    this.#prompt?.close();
    const hadFocus = this.#pane.contains(document.activeElement) || document.activeElement === document.body;
    [this.#id, this.#prompt, this.#ended] = [id, prompt, null];
    fill(this.#pane, content);
    markCurrent(this.#lists, id);
    if (hadFocus) this.#focus();
    this.#listener.opened(id);
  }

  /**
   * @param {Request} request
   * @param {Answer} answer
   */
  #answered(request, answer) {
    const saved = answer.decision === "allow" && answer.for && `Allowed, and saved ${LIFETIMES.get(answer.for)}:`;
    const rejected = answer.decision === "reject" && (answer.stop ? "Rejected, and the turn is stopped:" : "Rejected:");
    notify(rejected ? "plain" : "good", saved || rejected || "Allowed once:", request.summary);
    this.#gone.add(request.id);
    if (request.id === this.#id) {
      // The answer may have settled others too, so the next request comes from a fresh list.
      this.#put(undefined, null);
    }
    this.changed({ topic: "request" });
  }
}
