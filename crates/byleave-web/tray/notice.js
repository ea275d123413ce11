// The line that says what the last thing came to.

import { button, byId, el, fill } from "./dom.js";
import { shorten } from "./text.js";

const SHOWN_MS = 8000;
let timer = 0;

/**
 * Only good news goes away by itself.
 * @param {"good" | "bad" | "plain"} tone
 * @param {string} text
 * @param {string} [subject] The command or pattern that it is about.
 */
export function notify(tone, text, subject) {
  const dismiss = () => fill(byId("notice"));
  const message = el("p", {}, el("strong", {}, text), subject && " ", subject && el("code", {}, shorten(subject, 40)));
  const close = button({ class: "quiet", "aria-label": "Dismiss" }, dismiss, "×");
  fill(byId("notice"), el("div", { class: `notice ${tone}` }, message, close));
  clearTimeout(timer);
  if (tone !== "bad") timer = setTimeout(dismiss, SHOWN_MS);
}
