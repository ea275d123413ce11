// The lines that say what the last things came to.

import { button, byId, el } from "./dom.js";
import { shorten } from "./text.js";

const SHOWN_MS = 8000;
/** More would cover a phone's screen. */
const MAX_BAD = 2;

/**
 * Bad news stays until it is dismissed. Other news goes by itself, or when more arrives.
 * @param {"good" | "bad" | "plain"} tone
 * @param {string} text
 * @param {string} [subject] The command or pattern that it is about.
 * @param {string | null} [sequel] What happened next.
 */
export function notify(tone, text, subject, sequel) {
  const message = el("p", {}, el("strong", {}, text), subject && " ", subject && el("code", {}, shorten(subject, 40)));
  if (sequel) message.append(" ", el("span", { class: "sequel" }, sequel));
  const close = button({ class: "quiet", "aria-label": "Dismiss" }, () => notice.remove(), "×");
  const notice = el("div", { class: `notice ${tone}` }, message, close);
  const area = byId("notice");
  area.querySelector(".notice:not(.bad)")?.remove();
  area.append(notice);
  if (area.querySelectorAll(".bad").length > MAX_BAD) area.querySelector(".bad")?.remove();
  if (tone !== "bad") setTimeout(() => notice.remove(), SHOWN_MS);
  return notice;
}
