// Small pieces that several views show.

import { el } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @import { Confinement } from "./types.js" */

const GOOD = /^(allow|allowed|succeeded)\b/;
const BAD = /^(deny|denied|rejected|failed|lost|not run|full-access)\b/;
const BUSY = /^(queued|running|cancelling)$/;

/** @param {string} state A state, an outcome or a mode. */
export function badge(state) {
  const tone = GOOD.test(state) ? "good" : BAD.test(state) ? "bad" : BUSY.test(state) ? "busy" : "";
  return el("span", { class: `badge ${tone}` }, state.replaceAll("_", " "));
}

/** @param {Confinement | null} confinement */
export function place(confinement) {
  if (!confinement) return null;
  return el("span", { class: `badge ${confinement}` }, confinement === "host" ? "HOST" : "sandbox");
}

/** @param {Child[]} children */
export function meta(...children) {
  const shown = children.filter(Boolean).map((child) => el("span", {}, child, " "));
  return el("span", { class: "meta" }, ...shown);
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function blank(title, ...children) {
  return el(
    "div",
    { class: "card blank" },
    el("img", { src: "icon.svg", alt: "", width: "48", height: "48" }),
    el("h2", { tabindex: "-1" }, title),
    el("p", {}, ...children),
  );
}
