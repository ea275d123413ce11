// Keeps the rows of a list in line with its items. An unchanged item keeps its element, and with it the focus.

import { el } from "./dom.js";

/** @template Item */
export class Rows {
  element = el("ul", { class: "rows" });
  /** @type {Map<string, HTMLElement>} By the item's JSON. */
  #rows = new Map();
  #draw;

  /** @param {(item: Item) => HTMLElement} draw */
  constructor(draw) {
    this.#draw = draw;
  }

  /** Whether the person has opened a row. Reading the list again would close it, or move it away. */
  get isBeingRead() {
    return this.element.querySelector("details[open]") !== null;
  }

  /**
   * @param {Item[]} items
   * @param {(item: Item) => string | undefined} [groupOf] Each group gets a heading.
   */
  show(items, groupOf) {
    const before = this.#rows;
    this.#rows = new Map();
    /** @type {(key: string, draw: () => HTMLElement) => void} */
    const add = (key, draw) => {
      while (this.#rows.has(key)) key += "+";
      this.#rows.set(key, before.get(key) ?? el("li", {}, draw()));
    };
    items.forEach((item, index) => {
      const group = groupOf?.(item);
      if (group && (index === 0 || group !== groupOf?.(items[index - 1]))) {
        add(`group ${group}`, () => el("h3", { class: "group", title: group }, group));
      }
      add(JSON.stringify(item), () => this.#draw(item));
    });
    for (const [key, row] of before) if (!this.#rows.has(key)) row.remove();
    [...this.#rows.values()].forEach((row, index) => {
      if (this.element.children[index] !== row) this.element.insertBefore(row, this.element.children[index] ?? null);
    });
  }
}
