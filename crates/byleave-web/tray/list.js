// A list from the API, one page at a time, which can be read again without losing the focus.

import { explain, page } from "./api.js";
import { button, el, fill } from "./dom.js";
import { paced } from "./pace.js";

/** @template Item */
export class List {
  /** @type {Item[]} */
  items = [];
  hasMore = false;
  /** The path of each page up to the one on screen. */
  #trail;
  /** @type {string | undefined} */
  #next;
  /** @type {Map<string, HTMLElement>} By the item's JSON, so that an unchanged item keeps its element. */
  #rows = new Map();
  #list = el("ul", { class: "rows" });
  #note = el("p", { class: "note" }, "Loading…");
  #back = button({}, () => this.#turn(this.#trail.slice(0, -1)), "Previous page");
  #forward = button({}, () => this.#next && this.#turn([...this.#trail, this.#next]), "Next page");
  #pages = el("div", { class: "pages", hidden: true }, this.#back, this.#forward);
  #options;

  /**
   * @param {object} options
   * @param {string} options.title
   * @param {string} options.path
   * @param {string} options.empty
   * @param {(item: Item) => HTMLElement} options.draw
   * @param {() => unknown} [options.drawn]
   */
  constructor(options) {
    this.#options = options;
    this.#trail = [options.path];
    const { title } = options;
    this.element = el("section", { class: "list", "aria-label": title }, el("h2", { tabindex: "-1" }, title));
    this.element.append(el("div", { class: "card" }, this.#list, this.#note, this.#pages));
    this.refresh = paced(() => this.#read());
  }

  get isAtStart() {
    return this.#trail.length === 1;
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
    const { items, next } = await page(trail[trail.length - 1]).catch((error) => {
      if (this.items.length === 0) fill(this.#note, `${explain(error)} Trying again…`);
      throw error;
    });
    if (trail !== this.#trail) return;
    if (items.length === 0 && !this.isAtStart) {
      this.#trail = trail.slice(0, -1);
      return this.#read();
    }
    [this.items, this.#next, this.hasMore] = [items, next, Boolean(next)];
    this.#draw();
    await this.#options.drawn?.();
  }

  #draw() {
    const [before, focused] = [this.#rows, document.activeElement];
    const hadFocus = this.#list.contains(focused);
    this.#rows = new Map();
    for (const item of this.items) {
      let key = JSON.stringify(item);
      while (this.#rows.has(key)) key += "+";
      this.#rows.set(key, before.get(key) ?? el("li", {}, this.#options.draw(item)));
    }
    for (const [key, row] of before) if (!this.#rows.has(key)) row.remove();
    [...this.#rows.values()].forEach((row, index) => {
      if (this.#list.children[index] !== row) this.#list.insertBefore(row, this.#list.children[index] ?? null);
    });
    if (hadFocus && !this.#list.contains(document.activeElement)) {
      const twin = this.#list.querySelector(`[data-id="${CSS.escape(focused?.getAttribute("data-id") ?? "")}"]`);
      /** @type {HTMLElement} */ (twin ?? this.element.querySelector("h2")).focus({ preventScroll: true });
    }
    fill(this.#note, this.#options.empty);
    this.#note.hidden = this.items.length > 0;
    this.#back.disabled = this.isAtStart;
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
