// The waiting requests, above the settled ones, and the one that is open.

import { at, find, page } from "./api.js";
import { Arrangement } from "./arrangement.js";
import { countdown, moment } from "./clock.js";
import { button, el, fill, link } from "./dom.js";
import { GUARD_MS } from "./guard.js";
import { List, markCurrent, neighbour, revealCurrent } from "./list.js";
import { notify } from "./notice.js";
import { drawOutcome, stateBadge } from "./outcome.js";
import { paced } from "./pace.js";
import { blank, firstStep, meta, place, whose } from "./parts.js";
import { Prompt } from "./prompt.js";
import { Reports } from "./reports.js";
import { shorten } from "./text.js";
import { PAUSE_MS } from "./typing.js";
import { ending } from "./words.js";

/** @import { Answer, Change, Me, Request } from "./types.js" */

/** One page, so that a filter sees nearly all that anyone has waiting. */
const WAITING = "/requests?limit=500";
/** When one request takes another's place, a key for the old one may still be on its way. */
const REPLACED_MS = 700;

/** Only the person's own move, or their answer, opens one request in the place of another. */
export class Inbox {
  /** @type {string | undefined} The request that is open, or is being fetched. */
  #id;
  /** @type {Prompt | null} */
  #prompt = null;
  /** @type {Request | null} The open request, as it was drawn. */
  #shown = null;
  /** The open request was answered here, and gives way once the list has been read again. */
  #isAnswered = false;
  #reports = new Reports();
  /** @type {Set<string>} Seen to be settled. A list that was read just before may still hold them. */
  #gone = new Set();
  /** @type {Set<string> | null} */
  #known = null;
  #pane = el("div", { class: "pane" });
  #check = paced(() => this.#readOpen());
  #arrangement = new Arrangement({ changed: () => this.#rearrange(), finished: () => this.#followFilter() });
  /** @type {List<Request>} */
  #waiting = new List({
    title: "Waiting",
    path: WAITING,
    empty: () => (this.#waiting.items.length > 0 ? "The filter hides all that wait." : "Nothing waits."),
    controls: this.#arrangement.element,
    arrange: (items) => this.#arrangement.arrange(items),
    groupOf: (request) => this.#arrangement.groupOf(request),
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

  get showsEnded() {
    return this.#shown !== null && this.#prompt === null;
  }

  /** @param {Change} change */
  changed(change) {
    const { topic, id, state } = change;
    this.#reports.changed(change);
    // A session that is given or taken back changes what this user can see.
    const isAnything = topic === "reset" || topic === "user";
    if (topic !== "request" && topic !== "claim" && !isAnything) return;
    if (topic !== "claim") this.#waiting.refresh();
    if (isAnything || id === this.#id) this.#check();
    if (state !== "waiting") this.#settled.refresh();
  }

  /** Only the server can say whether an answer that got no reply has counted. */
  async reconnected() {
    const prompt = this.#prompt;
    await this.#readOpen().catch(console.warn);
    if (prompt === this.#prompt && !prompt?.isSending) prompt?.reconnected();
  }

  /**
   * For when the prompt has been out of sight, or has moved.
   * @param {number} [ms]
   */
  hold(ms) {
    this.#prompt?.hold(ms);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.key === "/" && !event.ctrlKey && !event.metaKey) {
      this.#arrangement.focusFilter();
      return true;
    }
    if (event.ctrlKey || event.metaKey || (event.key !== "j" && event.key !== "k")) {
      return this.#prompt?.press(event) ?? false;
    }
    const id = neighbour(this.#lists, event.key);
    if (id) this.open(id);
    return true;
  }

  /** Opens the waiting request after this one, going round at the end. */
  next() {
    const next = this.#below() ?? this.#candidates().at(0);
    if (next) this.open(next.id);
  }

  /** @param {string} id */
  open(id) {
    this.#isAnswered = false;
    if (id !== this.#id) {
      this.#pane.style.minHeight = "";
      const listed = [...this.#settled.items, ...this.#candidates()].find((request) => request.id === id);
      if (listed) this.#show(listed, GUARD_MS);
      else this.#put(id, el("p", { class: "note" }, "Loading the request…"));
      if (listed?.state !== "waiting") this.#check();
    }
    this.hold();
    this.#focus();
    scrollTo(0, 0);
  }

  #candidates() {
    return this.#arrangement.arrange(this.#stillWaiting());
  }

  #stillWaiting() {
    return this.#waiting.items.filter(({ id }) => !this.#gone.has(id));
  }

  #rearrange() {
    this.#waiting.draw();
    markCurrent(this.#lists, this.#id);
  }

  /** Opens the first request that a new filter shows, unless it shows the open one. */
  #followFilter() {
    const [first] = this.#candidates();
    if (first && !this.#candidates().some(({ id }) => id === this.#id)) this.open(first.id);
    this.#focus();
    // The slash may have been part of a sentence, which goes on.
    this.hold(PAUSE_MS);
  }

  #below() {
    const shown = this.#shown;
    return shown ? this.#candidates().find((request) => this.#arrangement.isBelow(request, shown)) : undefined;
  }

  #focus() {
    this.#pane.querySelector("h2")?.focus({ preventScroll: true });
  }

  /** @param {Request} request */
  #row(request) {
    const { id, title, summary, state, confinement, created_at, settled_at, expires_at } = request;
    const waits = state === "waiting";
    return button(
      { class: "row", "data-id": id, title: `${title}, request ${id}` },
      () => this.open(id),
      el(
        "span",
        { class: "top" },
        el("code", {}, shorten(summary, 72)),
        confinement === "host" && place(confinement),
        !waits && stateBadge(request),
      ),
      meta(...whose(request, { isLinked: false })),
      meta(waits ? countdown(expires_at) : moment(settled_at ?? created_at), id, title),
    );
  }

  async #listed() {
    const waiting = this.#stillWaiting();
    const known = this.#known;
    const fresh = known && this.#waiting.isAtStart ? waiting.find(({ id }) => !known.has(id)) : undefined;
    this.#known = new Set(this.#waiting.items.map(({ id }) => id));
    for (const id of this.#gone) if (!this.#known.has(id)) this.#gone.delete(id);
    if (fresh) this.#listener.arrived(fresh);

    if (this.#isAnswered) this.#movePastAnswered();
    else if (this.#id === undefined) this.#openOldest();
    markCurrent(this.#lists, this.#id);
    const first = this.#waiting.isAtStart ? null : await page(WAITING);
    this.#listener.counted(first?.items.length ?? waiting.length, first ? Boolean(first.next) : this.#waiting.hasMore);
  }

  /** Below the last request there is none. Going round would open one that the person has passed over. */
  #movePastAnswered() {
    this.#isAnswered = false;
    const next = this.#below();
    if (next) this.#show(next, REPLACED_MS);
    else if (this.#stillWaiting().length === 0) this.#showEmpty();
  }

  /** For when nothing is open. */
  #openOldest() {
    const [oldest] = this.#candidates();
    if (oldest) this.#show(oldest, GUARD_MS);
    else if (!this.#pane.hasChildNodes()) this.#showEmpty();
  }

  #showEmpty() {
    this.#pane.style.minHeight = "";
    const review = link({ sessions: "" }, "See what your agents did");
    const join = el("span", {}, "For a machine that has not joined yet, run ", el("code", {}, `byleave join ${location.origin}`), " on it.");
    const next = this.#me.is_team ? [join] : [firstStep(), " ", review, "."];
    const steps = ["When an agent needs your leave, its request appears here. ", ...next];
    this.#put(undefined, blank("Nothing waits for you", ...steps));
  }

  /** Finds out whether the open request still waits, or what its approval has led to. */
  async #readOpen() {
    const id = this.#id;
    if (id === undefined) return;
    /** @type {Request | null} */
    const request = await find(at("requests", id));
    // While an answer is on its way, only its reply can say whose answer counted.
    if (id !== this.#id || this.#prompt?.isSending) return;
    if (!request) {
      this.#put(id, blank("There is no such request", "It has left the history, or it is not yours to see."));
    } else if (!this.#shown) {
      this.#show(request, GUARD_MS);
    } else if (request.state !== "waiting" && (this.#prompt || request.claim !== this.#shown.claim)) {
      this.#showEnded(request);
    } else {
      this.#prompt?.follow(request);
    }
  }

  /** @param {Request} request The open one. */
  #showEnded(request) {
    this.#gone.add(request.id);
    // On a phone the lists are below. They must not move up under a finger that is aimed at a choice.
    this.#pane.style.minHeight = `${this.#pane.offsetHeight}px`;
    this.#show(request, GUARD_MS);
  }

  /**
   * @param {Request} request
   * @param {number} guardMs
   */
  #show(request, guardMs) {
    if (request.state !== "waiting") return this.#put(request.id, drawOutcome(request, this.#me), request);
    this.#pane.style.minHeight = "";
    const prompt = new Prompt(request, this.#me, {
      answered: (settled, answer) => this.#answered(settled, answer),
      late: (why) => notify("bad", `Your answer came too late, and did not count. ${why}`, request.summary),
      doubted: this.#check,
    });
    this.#put(request.id, prompt.element, request, prompt);
    prompt.hold(guardMs);
    // Its choices must not come into view without its start.
    if (this.element.isConnected) scrollTo(0, 0);
  }

  /**
   * @param {string | undefined} id
   * @param {HTMLElement} content
   * @param {Request | null} request
   * @param {Prompt | null} prompt
   */
  #put(id, content, request = null, prompt = null) {
    const isAnother = id !== this.#id;
    this.#prompt?.close(request && !isAnother ? ending(request) : "This request can no longer be answered from here.");
    const hadFocus = this.#pane.contains(document.activeElement) || document.activeElement === document.body;
    [this.#id, this.#shown, this.#prompt] = [id, request, prompt];
    fill(this.#pane, content);
    markCurrent(this.#lists, id);
    if (isAnother) revealCurrent(this.#lists);
    if (hadFocus) this.#focus();
    this.#listener.opened(id);
  }

  /**
   * @param {Request} request
   * @param {Answer} answer
   */
  #answered(request, answer) {
    this.#reports.add(request, answer);
    this.#gone.add(request.id);
    if (request.id === this.#id) {
      this.#showEnded(request);
      // The answer may have settled others too, so the next request comes from a fresh list.
      this.#isAnswered = true;
    }
    this.changed({ topic: "request" });
  }
}
