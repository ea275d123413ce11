// The whole of a request, a part at a time, with a search that covers every part.

import { openWhole } from "./dialog.js";
import { button, el, fill, isTyping } from "./dom.js";
import { Listing } from "./listing.js";

/** @import { Row } from "./listing.js" */
/** @import { Line, Sheet } from "./sheet.js" */

const PART_ROWS = 1000;

/** @param {Pick<Sheet, "title" | "command" | "content" | "facts" | "marked">} sheet */
export function showWhole({ title, command, content, facts, marked }) {
  /** @type {Line[]} */
  const details = facts.map(([label, value]) => ({ tone: "plain", text: `${label}: ${value}` }));
  if (details.length > 0) details.unshift({ tone: "heading", text: "Details" });
  const listing = new Listing([...command, ...content, ...details], marked);
  const { length } = listing.rows;
  const last = Math.ceil(length / PART_ROWS) - 1;
  let part = 0;
  /** @type {Row | undefined} */
  let found;

  const text = el("div", { class: "listing numbered", tabindex: "0", role: "region", "aria-label": "The whole request" });
  const status = el("span", { role: "status" });
  const sought = el("input", { type: "text", "aria-label": "Search", placeholder: "Search", spellcheck: "false" });
  const search = el(
    "div",
    { class: "search", role: "search" },
    sought,
    button({ "aria-label": "Previous match" }, () => find(-1), "↑"),
    button({ "aria-label": "Next match" }, () => find(1), "↓"),
  );
  const footer = el(
    "div",
    { class: "actions" },
    status,
    button({}, () => show(0, false), "Start"),
    button({}, () => show(last, true), "End"),
    button({}, () => dialog.close(), "Close"),
  );
  const dialog = openWhole(title, search, text, footer);

  /**
   * @param {number} wanted
   * @param {boolean} atEnd
   */
  function show(wanted, atEnd) {
    const hadFocus = text.contains(document.activeElement);
    part = wanted;
    const [from, to] = [part * PART_ROWS, Math.min((part + 1) * PART_ROWS, length)];
    fill(
      text,
      part > 0 && button({ class: "cut" }, () => show(part - 1, true), `${listing.size(0, from)} before this. Go back`),
      ...listing.draw(from, to, found),
      part < last && button({ class: "cut" }, () => show(part + 1, false), `${listing.size(to, length)} after this. Go on`),
    );
    fill(status, last > 0 && `Part ${part + 1} of ${last + 1}`);
    text.scrollTop = atEnd ? text.scrollHeight : 0;
    if (hadFocus) text.focus();
  }

  /** @param {1 | -1} step */
  function find(step) {
    if (!sought.value) return;
    const match = listing.find(sought.value, found ?? { line: listing.rows[part * PART_ROWS].line, start: -1 }, step);
    found = match;
    if (!match) return fill(status, "Not found");
    const row = listing.rows.findIndex(({ line, end }) => line === match.line && end > match.start);
    show(Math.floor(row / PART_ROWS), false);
    const number = listing.numbers[match.line];
    fill(status, number ? `Found in line ${number.toLocaleString("en")}` : "Found");
    // So that `n` goes on to the next match, and is not typed into the search.
    if (document.activeElement === sought) text.focus({ preventScroll: true });
    text.querySelector(".found")?.scrollIntoView({ block: "center" });
  }

  sought.addEventListener("input", () => (found = undefined));
  dialog.addEventListener("keydown", (event) => {
    const { key } = event;
    const isAtEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 1;
    // The browser's own search would see only one part.
    if ((event.ctrlKey || event.metaKey) && key === "f") sought.select();
    else if (key === "Enter" && (isTyping(event) || event.target === text)) find(event.shiftKey ? -1 : 1);
    else if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
    else if (key === "/") sought.select();
    else if (key === "n" || key === "N") find(key === "n" ? 1 : -1);
    else if (key === "Home" || key === "End") show(key === "End" ? last : 0, key === "End");
    else if ((key === "PageDown" || key === "ArrowDown") && isAtEnd && part < last) show(part + 1, false);
    else if ((key === "PageUp" || key === "ArrowUp") && text.scrollTop === 0 && part > 0) show(part - 1, true);
    else return;
    event.preventDefault();
  });
  show(0, false);
  text.focus();
  return dialog;
}
