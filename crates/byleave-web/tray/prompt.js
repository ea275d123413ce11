// One waiting request on screen. All of its state goes with it, so none can leak into the next.

import { NO_ANSWER, Problem, at, call, explain, isProblem, send } from "./api.js";
import { countdown } from "./clock.js";
import { disableConfirming, tellEnded } from "./dialog.js";
import { button, cap, el, fill } from "./dom.js";
import { drawPlace, drawSheet } from "./exhibit.js";
import { Guard } from "./guard.js";
import { askMessage } from "./message.js";
import { askMode } from "./mode.js";
import { showWhole } from "./pager.js";
import { meta, whose } from "./parts.js";
import { askScope } from "./scope.js";
import { verify } from "./seal.js";
import { sheet } from "./sheet.js";
import { sentence, shorten } from "./text.js";
import { groupNames } from "./words.js";

/** @import { Sheet } from "./sheet.js" */
/** @import { Answer, Me, Request, Session } from "./types.js" */

/**
 * @typedef {object} Listener
 * @property {(request: Request, answer: Answer) => void} answered The server has confirmed the answer.
 * @property {(why: string) => void} late The request was settled before the answer arrived.
 * @property {() => void} doubted It is not known whether the request still waits.
 */

const CHOICES = ["Allow once", "Allow always", "Reject", "Reject with a message", "Reject and stop"];
/** @type {Record<string, number>} */
const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

export class Prompt {
  isSending = false;
  /** @type {{seal: string, sheet: Sheet} | null} The seal was computed here, from the bytes that the sheet shows. */
  #verified = null;
  /** @type {Session | null} */
  #session = null;
  /** @type {HTMLDialogElement | null} */
  #dialog = null;
  /** Whether that dialog gives an answer. The full view and the mode's are of use after the request has ended too. */
  #dialogAnswers = false;
  #isClosed = false;
  /** Whether the request is the user's own. Without its terms, it has to be taken to be. */
  #isOwn = true;
  /** An answer is on its way to the request's machine. */
  #isRelayed = false;
  #guard = new Guard(() => this.#enable());
  #heading = el("h2", { id: "prompt-title", tabindex: "-1" });
  #place = el("div");
  #about = el("p");
  #tools = el("div", { class: "tools" });
  #body = el("div", { class: "body" });
  #problem = el("p", { class: "alert", role: "alert" });
  #relay = el("p", { class: "alert mild", role: "status" });
  #status = el("p", { class: "seal", role: "status" });
  #choices = CHOICES.map((label, index) => {
    const attributes = { class: index < 2 ? "allow" : "reject", "aria-keyshortcuts": `${index + 1}`, disabled: true };
    return button(attributes, () => this.#choose(index), el("kbd", {}, `${index + 1}`), " ", label);
  });
  #me;
  #listener;

  /**
   * @param {Request} request
   * @param {Me} me
   * @param {Listener} listener
   */
  constructor(request, me, listener) {
    this.request = request;
    this.#me = me;
    this.#listener = listener;
    this.element = el(
      "article",
      { class: "card prompt", "aria-labelledby": "prompt-title" },
      this.#place,
      el("header", {}, el("div", {}, this.#heading, this.#about), this.#tools),
      this.#body,
      el(
        "footer",
        {},
        me.role === "agent" && el("p", { class: "alert mild" }, "You are signed in with an agent's token, which cannot answer requests."),
        this.#problem,
        this.#relay,
        el("div", { class: "choices", role: "group", "aria-label": "Answer" }, ...this.#choices),
        this.#status,
      ),
    );
    fill(this.#heading, request.title);
    this.#drawAbout();
    this.follow(request);
    this.#load();
  }

  /** @param {number} [ms] */
  hold(ms) {
    this.#guard.hold(ms);
  }

  /** @param {Request} request As it is now, while it still waits. */
  follow({ machine, answered_by, message }) {
    this.#isRelayed = machine !== null && answered_by !== null;
    const onItsWay = `The answer of ${answered_by} is on its way to ${machine?.name}, which is not in reach. It counts when it arrives, unless the request has ended there.`;
    fill(this.#relay, this.#isRelayed ? onItsWay : machine && message);
    this.#enable();
  }

  /** The server answers again, so what was said about its silence no longer holds. */
  reconnected() {
    if (this.#problem.textContent?.includes(NO_ANSWER)) {
      fill(this.#problem, "The server is back, and your answer did not reach it. The request still waits.");
    }
    if (this.#body.querySelector(".alert")?.textContent?.includes(NO_ANSWER)) this.#load();
  }

  /** @param {string} news What has become of the request, for a dialog that is still open. */
  close(news) {
    this.#isClosed = true;
    if (!this.#dialog?.open) return;
    tellEnded(this.#dialog, news);
    if (this.#dialogAnswers) disableConfirming(this.#dialog);
  }

  /** @param {KeyboardEvent} event */
  press({ key, ctrlKey, metaKey, repeat }) {
    if (ctrlKey || metaKey) {
      // The browser's own search is the better one while everything is on the page.
      if (key !== "f" || !this.#body.querySelector(".cut, .link")) return false;
      this.#showAll();
    } else if (key === "f") {
      this.#showAll();
    } else if (key === "m") {
      this.#changeMode();
    } else if (/^[1-5]$/.test(key) && this.#guard.isArmed && !repeat) {
      this.#choose(Number(key) - 1);
    } else if (key in STEPS && this.#guard.isArmed) {
      const enabled = this.#choices.filter((choice) => !choice.disabled);
      const focused = enabled.findIndex((choice) => choice === document.activeElement);
      enabled.at(focused < 0 ? Math.min(STEPS[key], 0) : (focused + STEPS[key]) % enabled.length)?.focus();
    } else {
      return false;
    }
    return true;
  }

  async #load() {
    const path = at("requests", this.request.id);
    fill(this.#body, el("p", { class: "note" }, "Loading the content, to check it against its seal…"));
    /** @type {ArrayBuffer} */
    let bytes;
    /** @type {Request} */
    let fresh;
    try {
      [bytes, fresh, this.#session] = await Promise.all([
        send(`${path}/terms`).then((reply) => reply.arrayBuffer()),
        call(path),
        // Only the mode's control needs this. It is awaited because it would move the choices if it came later.
        this.request.machine ? null : call(at("sessions", this.request.session)).catch(() => null),
      ]);
    } catch (error) {
      if (isProblem(error, "settled")) this.#listener.doubted();
      if (isProblem(error, "forbidden")) return this.#refuse(explain(error), this.request.title);
      return this.#refuse(`Its content could not be loaded. ${explain(error)}`);
    }
    try {
      const { terms, seal } = await verify(bytes, [this.request, fresh]);
      const drawn = sheet(terms, this.request.reasons);
      const { second_person, machine } = this.request;
      this.#isOwn = (machine?.person ?? terms.owner) === this.#me.name;
      if (!this.#isOwn && second_person.length > 0) drawn.facts.unshift(["Asked by", machine ? `${machine.person}, on ${machine.name}` : terms.owner]);
      if (second_person.length > 0) drawn.facts.unshift(["Needs", `the answer of someone else in ${groupNames(second_person)}`]);
      fill(this.#body, ...drawSheet(drawn, () => this.#showAll()));
      fill(this.#heading, drawn.title);
      fill(this.#place, drawPlace(drawn.confinement));
      this.element.classList.toggle("on-host", drawn.confinement === "host");
      this.#verified = { seal, sheet: drawn };
    } catch (error) {
      return this.#refuse(sentence(error instanceof Error ? error.message : String(error)));
    }
    this.#drawAbout();
    this.hold();
  }

  /** @param {string} why */
  #refuse(why, heading = "Unverified request") {
    fill(this.#heading, heading);
    fill(
      this.#body,
      el(
        "div",
        { class: "alert", role: "alert" },
        el("p", {}, el("strong", {}, "This request cannot be allowed from here. "), `${why} You can still reject it.`),
        button({}, () => this.#load(), "Check again"),
      ),
      el("p", { class: "note" }, "It is listed as ", el("code", {}, shorten(this.request.summary, 300))),
    );
    this.hold();
  }

  #drawAbout() {
    const [session, { id, expires_at }] = [this.#session, this.request];
    const isUnconfined = session?.agent_confinement === "host";
    fill(this.#about, meta(...whose(this.request, { isLinked: true }), isUnconfined && "agent unconfined", id, countdown(expires_at)));
    fill(
      this.#tools,
      session && button({ class: "quiet", "aria-keyshortcuts": "m" }, () => this.#changeMode(), `Mode: ${session.mode}`, cap("m")),
      this.#verified && button({ class: "quiet", "aria-keyshortcuts": "f" }, () => this.#showAll(), "Full view", cap("f")),
    );
  }

  #enable() {
    const { second_person, machine, scope } = this.request;
    const canAnswer = this.#me.role !== "agent" && this.#guard.isArmed && !this.isSending && !this.#isRelayed;
    const needsAnother = second_person.some((group) => this.#isOwn || !this.#me.groups.includes(group));
    const canAllow = this.#verified !== null && !needsAnother;
    const applies = [canAllow, canAllow && scope.length > 0, true, true, true];
    this.#choices.forEach((choice, index) => {
      const isDisabled = !canAnswer || !applies[index];
      if (isDisabled && choice === document.activeElement) this.#heading.focus({ preventScroll: true });
      choice.disabled = isDisabled;
    });
    const sealed = this.#verified && `Seal ${this.#verified.seal.slice(0, 12)} checked in this browser.`;
    let remark = "";
    if (needsAnother) remark = " Someone else has to allow this. You can reject it.";
    else if (machine) remark = " From here it can be allowed only once.";
    else if (scope.length === 0) remark = " No narrow rule covers this, so it can be allowed only once.";
    const status = this.isSending ? "Waiting for the server to confirm…" : sealed ? sealed + remark : "";
    if (this.#status.textContent !== status) fill(this.#status, status);
  }

  #showAll() {
    if (this.#verified) [this.#dialog, this.#dialogAnswers] = [showWhole(this.#verified.sheet), false];
  }

  #changeMode() {
    if (this.#session) [this.#dialog, this.#dialogAnswers] = [askMode(this.#session, this.#me), false];
  }

  /** @param {number} index */
  #choose(index) {
    if (this.#choices[index].disabled || this.#isClosed) return;
    const seal = this.#verified?.seal ?? "";
    this.#dialogAnswers = true;
    if (index === 1) {
      this.#dialog = askScope(this.request, (this.#session?.owner ?? this.#me.name) === this.#me.name, (lifetime, scope, acceptsWarning) =>
        this.#send({ decision: "allow", seal, for: lifetime, scope, accept_warning: acceptsWarning }),
      );
    } else if (index === 3) {
      this.#dialog = askMessage(this.request, (message) => this.#send({ decision: "reject", message }));
    } else {
      this.#send(index === 0 ? { decision: "allow", seal } : { decision: "reject", stop: index === 4 }).catch((error) => {
        if (isProblem(error, "settled")) return this.#listener.late(explain(error));
        const verdict = error instanceof Problem ? "Your answer did not count." : "Your answer is not confirmed.";
        fill(this.#problem, `${verdict} ${explain(error)}`);
      });
    }
  }

  /** @param {Answer} answer */
  async #send(answer) {
    this.isSending = true;
    fill(this.#problem);
    this.#enable();
    try {
      /** @type {Request} */
      const settled = await call(`${at("requests", this.request.id)}/answer`, "POST", answer);
      if (settled.machine && settled.state === "waiting") return this.follow(settled);
      if (settled.state !== (answer.decision === "allow" ? "allowed" : "rejected")) throw new Error("not confirmed");
      this.#listener.answered(settled, answer);
    } finally {
      this.isSending = false;
      this.#enable();
      this.#listener.doubted();
    }
  }
}
