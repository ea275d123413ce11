// One session's page: what it is, and what it did, turn by turn.

import { disclosure, drawActivity } from "./activity.js";
import { at, call, find, withQuery } from "./api.js";
import { showChanges } from "./changes.js";
import { moment } from "./clock.js";
import { button, el, fill, link } from "./dom.js";
import { askMode } from "./mode.js";
import { paced } from "./pace.js";
import { badge, blank, meta, prose, remarks } from "./parts.js";
import { Rows } from "./rows.js";
import { counted } from "./text.js";

/** @import { Activity, Me, Part, Routine, Session, Story, Turn } from "./types.js" */

/** At first, and more with each click. */
const SHOWN_TURNS = 30;
/** The most that one call lists. */
const MAX_UNFOLDED = 1000;

export class StoryPage {
  #header = el("article", { class: "card session" });
  #earlier = el("div");
  #turns = el("div", { class: "stack" });
  element = el("div", { class: "stack" }, link({ sessions: "" }, "← All sessions"), this.#header, this.#earlier, this.#turns);
  refresh = paced(() => this.#read());

  /** @type {Map<string, {element: HTMLElement, tools: HTMLElement, rows: Rows<Part>}>} By the time of their turns. */
  #cards = new Map();
  #shownTurns = SHOWN_TURNS;
  /** What the header was drawn from. Drawing it anew would take the focus from its buttons. */
  #drawnFrom = "";
  #me;

  /**
   * @param {string} id
   * @param {Me} me
   */
  constructor(id, me) {
    this.id = id;
    this.#me = me;
    fill(this.#header, el("p", { class: "body note" }, "Loading…"));
  }

  async #read() {
    const path = at("sessions", this.id);
    /** @type {[Session | null, Story | null]} */
    const [session, story] = await Promise.all([find(path), find(`${path}/story`)]);
    if (!session || !story) {
      return fill(this.element, blank("There is no such session", "It has left the history, or it is not yours to see."));
    }
    const drawnFrom = JSON.stringify([session, { ...story, turns: null }]);
    if (drawnFrom !== this.#drawnFrom) this.#drawHeader(session, story);
    this.#drawnFrom = drawnFrom;
    this.#drawTurns(story);
  }

  /**
   * @param {Session} session
   * @param {Story} story
   */
  #drawHeader(session, { actions, prompts, refusals, changing_turns }) {
    const { id, title, name, agent, workspace, state, mode, created_at } = session;
    const about = meta(workspace, agent, `began ${moment(created_at).textContent}`, id, name !== title && name !== id && name);
    const tally = [counted(actions, "action"), counted(prompts, "approval prompt"), refusals > 0 && `${refusals} refused`];
    const tools = [
      changing_turns.length > 0 && button({}, () => showChanges(id, {}), "All changes"),
      state !== "ended" && button({}, () => askMode(session, this.#me), "Change mode"),
      link({ history: "", session: id }, "Search it"),
    ];
    fill(
      this.#header,
      el("header", {}, el("div", {}, el("h2", { tabindex: "-1" }, title), about)),
      el(
        "div",
        { class: "body" },
        el("p", { class: "badges" }, badge(state), badge(mode), ...remarks(session, this.#me)),
        el("p", {}, tally.filter(Boolean).join(", ")),
        el("div", { class: "tools" }, ...tools),
      ),
    );
  }

  /** @param {Story} story */
  #drawTurns({ turns, changing_turns, is_cut }) {
    const hidden = turns.length - this.#shownTurns;
    const showMore = () => {
      this.#shownTurns += SHOWN_TURNS;
      this.refresh();
    };
    const cut = is_cut && el("p", { class: "note" }, "Its oldest rows are not told here. The history has them.");
    fill(this.#earlier, hidden > 0 ? button({}, showMore, `Show earlier turns (${hidden})`) : cut);
    const cards = turns.slice(-this.#shownTurns).map((turn) => {
      const card = this.#cards.get(turn.at) ?? this.#newCard(turn);
      this.#cards.set(turn.at, card);
      if (!card.rows.isBeingRead) card.rows.show(turn.parts);
      const { id } = turn;
      if (id && changing_turns.includes(id) && !card.tools.hasChildNodes()) {
        fill(card.tools, button({}, () => showChanges(this.id, { turn: id }), "Changes"));
      }
      return card.element;
    });
    if (cards.length === 0) fill(this.#turns, el("p", { class: "note" }, "It has done nothing yet."));
    else if (this.#turns.firstElementChild !== cards[0]) fill(this.#turns, ...cards);
    else this.#turns.append(...cards.filter((card) => !card.parentNode));
  }

  /** @param {Turn} turn */
  #newCard({ id, prompt, at }) {
    const rows = new Rows((/** @type {Part} */ part) => ("activity" in part ? this.#drawRow(part.activity) : this.#drawFold(part.routine)));
    const tools = el("div", { class: "tools" });
    const said = prompt ? el("blockquote", { tabindex: "0" }, prose(prompt)) : el("p", { class: "note" }, "A new turn");
    const header = id && el("header", {}, el("div", {}, meta(moment(at), `turn ${id}`), said), tools);
    return { element: el("div", { class: "card turn" }, header, rows.element), tools, rows };
  }

  /** @param {Activity} activity */
  #drawRow(activity) {
    return drawActivity(activity, this.#me, { namesSession: false });
  }

  /** @param {Routine} routine */
  #drawFold({ summary, count, last }) {
    return disclosure("fold", [summary], async () => {
      const query = { session: this.id, after: last + 1, limit: Math.min(count, MAX_UNFOLDED) };
      /** @type {Activity[]} */
      const activities = await call(withQuery("/activity", query));
      const rows = activities.reverse().map((activity) => el("li", {}, this.#drawRow(activity)));
      const cut = count > MAX_UNFOLDED && el("p", { class: "note" }, `These are the last ${MAX_UNFOLDED}. The history has the others.`);
      return [cut, el("ul", { class: "rows" }, ...rows)];
    });
  }
}
