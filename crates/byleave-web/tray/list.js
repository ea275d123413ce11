// A list from the API, one page at a time, which can be read again without losing the focus.

import { Problem, explain, page } from "./api.js";
import { button, el, fill } from "./dom.js";
import { paced } from "./pace.js";
import { Rows } from "./rows.js";

/** @import { Child } from "./dom.js" */

/** Asking again would get the same answer. */
const FINAL = ["invalid", "not_found", "forbidden"];

/** @template Item */
export class List {
  /** @type {Item[]} */
  items = [];
  hasMore = false;

  /** The path of each page up to the one on screen. */
  #trail;
  /** @type {string | undefined} */
  #next;
  /** The trail whose page is on screen. */
  #shown = /** @type {string[] | undefined} */ (undefined);
  #rows;
  #note = el("p", { class: "note" }, "Loading…");
  #first = button({}, () => this.#turn(this.#trail.slice(0, 1)), "First page");
  #back = button({}, () => this.#turn(this.#trail.slice(0, -1)), "Previous page");
  #forward = button({}, () => this.#next && this.#turn([...this.#trail, this.#next]), "Next page");
  #pages = el("div", { class: "pages", hidden: true }, this.#first, this.#back, this.#forward);
  #position = el("span", { class: "badge warning", hidden: true });
  #options;

  /**
   * @param {object} options
   * @param {string} options.title
   * @param {string} options.path
   * @param {string | (() => Child)} options.empty
   * @param {(item: Item) => HTMLElement} options.draw
   * @param {() => unknown} [options.drawn]
   * @param {HTMLElement} [options.controls] They stand between the heading and the rows.
   * @param {(items: Item[]) => Item[]} [options.arrange] Chooses the items that are shown, and their order.
   * @param {(item: Item) => string | undefined} [options.groupOf]
   */
  constructor(options) {
    this.#options = options;
    this.#trail = [options.path];
    this.#rows = new Rows(options.draw);
    const { title, controls } = options;
    const heading = el("h2", { tabindex: "-1" }, title, " ", this.#position);
    const card = el("div", { class: "card" }, this.#rows.element, this.#note, this.#pages);
    this.element = el("section", { class: "list", "aria-label": title }, heading, controls, card);
    this.refresh = paced(() => this.#read());
  }

  get isAtStart() {
    return this.#trail.length === 1;
  }

  /** @param {string} path Lists this instead, from its start. */
  goTo(path) {
    if (path !== this.#trail[0] || !this.isAtStart) this.#trail = [path];
    this.refresh();
  }

  /** @param {string[]} trail */
  #turn(trail) {
    if (trail.length > 0) this.#trail = trail;
    this.#next = undefined;
    this.element.querySelector("h2")?.focus();
    this.refresh();
  }

  /** @returns {Promise<void>} */
  async #read() {
    const trail = this.#trail;
    let found;
    try {
      found = await page(trail[trail.length - 1]);
    } catch (error) {
      const isFinal = error instanceof Problem && FINAL.includes(error.code);
      if (trail !== this.#shown) this.#take([], undefined);
      if (this.items.length === 0) fill(this.#note, explain(error), !isFinal && " Trying again…");
      if (isFinal) return;
      throw error;
    }
    if (trail !== this.#trail || (trail === this.#shown && this.#rows.isBeingRead)) return;
    if (found.items.length === 0 && !this.isAtStart) {
      this.#trail = trail.slice(0, -1);
      return this.#read();
    }
    this.#shown = trail;
    this.#take(found.items, found.next);
    await this.#options.drawn?.();
  }

  /**
   * @param {Item[]} items
   * @param {string | undefined} next
   */
  #take(items, next) {
    [this.items, this.#next, this.hasMore] = [items, next, Boolean(next)];
    this.draw();
  }

  draw() {
    const { arrange, groupOf, empty } = this.#options;
    const [list, focused] = [this.#rows.element, document.activeElement];
    const hadFocus = list.contains(focused);
    const shown = arrange?.(this.items) ?? this.items;
    this.#rows.show(shown, groupOf);
    if (hadFocus && !list.contains(document.activeElement)) {
      const twin = list.querySelector(`[data-id="${CSS.escape(focused?.getAttribute("data-id") ?? "")}"]`);
      /** @type {HTMLElement} */ (twin ?? this.element.querySelector("h2")).focus({ preventScroll: true });
    }
    fill(this.#note, typeof empty === "string" ? empty : empty());
    this.#note.hidden = shown.length > 0;
    this.#first.disabled = this.#back.disabled = this.#position.hidden = this.isAtStart;
    fill(this.#position, `page ${this.#trail.length}`);
    this.#forward.disabled = !this.hasMore;
    this.#pages.hidden = this.isAtStart && !this.hasMore;
  }
}

/**
 * Marks the row whose details are on screen.
 * @param {HTMLElement} lists
 * @param {string | undefined} id
 */
export function markCurrent(lists, id) {
  for (const row of lists.querySelectorAll("[data-id]")) {
    row.setAttribute("aria-current", String(row.getAttribute("data-id") === id));
  }
}

/**
 * Scrolls the marked row into its list's view. The page itself stays, since on a phone the list is far below.
 * @param {HTMLElement} lists
 */
export function revealCurrent(lists) {
  const row = lists.querySelector("[aria-current=true]");
  const rows = row?.closest(".rows");
  if (!row || !rows) return;
  const [inner, outer] = [row.getBoundingClientRect(), rows.getBoundingClientRect()];
  if (inner.top < outer.top) rows.scrollTop -= Math.ceil(outer.top - inner.top);
  else if (inner.bottom > outer.bottom) rows.scrollTop += Math.ceil(inner.bottom - outer.bottom);
}

/**
 * The row that `j` or `k` leads to.
 * @param {HTMLElement} lists
 * @param {string} key
 */
export function neighbour(lists, key) {
  const rows = [...lists.querySelectorAll("[data-id]")];
  const current = rows.findIndex((row) => row.getAttribute("aria-current") === "true");
  return rows[current + (key === "j" ? 1 : -1)]?.getAttribute("data-id") ?? undefined;
}
