// Builds elements. A string only ever becomes a text node, and is escaped on the way.

import { escape } from "./text.js";

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {Child[]} children */
const nodes = (children) => children.flatMap((child) => (!child ? [] : typeof child === "string" ? escape(child) : child));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean>} attributes False leaves one out.
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, value === true ? "" : escape(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
}

/**
 * @param {Record<string, string | boolean>} attributes
 * @param {() => unknown} act
 * @param {Child[]} children
 */
export function button(attributes, act, ...children) {
  const element = el("button", { type: "button", ...attributes }, ...children);
  element.addEventListener("click", () => act());
  return element;
}

/**
 * A key's cap. Screen readers learn of the key from `aria-keyshortcuts`.
 * @param {string} key
 */
export function cap(key) {
  return el("kbd", { class: "cap", "aria-hidden": "true" }, key);
}

/**
 * A link to another of the tray's screens.
 * @param {Record<string, string>} fragment
 * @param {Child[]} children
 */
export function link(fragment, ...children) {
  return el("a", { href: `#${new URLSearchParams(fragment)}` }, ...children);
}

/**
 * @param {string} label
 * @param {[value: string, text: string][]} choices
 */
export function select(label, choices) {
  return el("select", { "aria-label": label }, ...choices.map(([value, text]) => el("option", { value }, text)));
}

/** @param {string} id Of an element in index.html. */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {Event} event */
export function isTyping({ target }) {
  return target instanceof Element && target.matches("textarea, select, input:not([type=radio], [type=checkbox])");
}
