// Lines of a request, in rows of bounded length, so that any part of megabytes can be drawn quickly.

import { button, el } from "./dom.js";
import { STYLES, highlight } from "./highlight.js";
import { counted } from "./text.js";

/** @import { Line } from "./sheet.js" */
/** @typedef {{line: number, start: number, end: number}} Row */

const ROW_LENGTH = 160;

/**
 * The number of each line in its file. In a diff that is the new file, or the old one for a line that is removed.
 * @param {Line[]} lines
 */
function numberLines(lines) {
  let [old, current] = [1, 1];
  return lines.map(({ tone, text }) => {
    if (tone === "heading" || tone === "hunk") {
      const [, oldStart = "1", start = "1"] = /^@@ -(\d+)\S* \+(\d+)/.exec(text) ?? [];
      [old, current] = [Number(oldStart), Number(start)];
      return undefined;
    }
    const number = tone === "removed" ? old : current;
    if (tone !== "added") old++;
    if (tone !== "removed") current++;
    return number;
  });
}

export class Listing {
  /** @type {Row[]} */
  rows = [];
  #lines;
  #marked;

  /**
   * @param {Line[]} lines
   * @param {string[][]} marked
   */
  constructor(lines, marked) {
    this.#lines = lines;
    this.#marked = marked;
    this.numbers = numberLines(lines);
    lines.forEach(({ text }, line) => {
      let start = 0;
      do {
        let end = Math.min(start + ROW_LENGTH, text.length);
        if ((text.codePointAt(end - 1) ?? 0) > 0xffff) end++;
        this.rows.push({ line, start, end });
        start = end;
      } while (start < text.length);
    });
  }

  /**
   * An element for each line in these rows.
   * @param {number} from
   * @param {number} to
   * @param {Row} [found] Text to mark as a search's match.
   */
  draw(from, to, found) {
    /** @type {Row[]} */
    const joined = [];
    for (const row of this.rows.slice(from, to)) {
      const last = joined.at(-1);
      if (last?.line === row.line) last.end = row.end;
      else joined.push({ ...row });
    }
    return joined.map(({ line, start, end }) => {
      const { tone, text } = this.#lines[line];
      const styles = tone === "command" ? highlight(text, this.#marked) : null;
      const styleAt = (/** @type {number} */ at) =>
        found?.line === line && at >= found.start && at < found.end ? "found" : STYLES[styles?.[at] ?? 0];
      const element = el("div", { class: `line ${tone}${line === 0 && start === 0 ? " first" : ""}` });
      element.dataset.number = String(this.numbers[line] ?? "");
      for (let run = start, at = start + 1; run < end; at++) {
        const style = styleAt(run);
        if (at < end && styleAt(at) === style) continue;
        element.append(el(style === "marked" || style === "found" ? "mark" : "span", { class: style }, text.slice(run, at)));
        run = at;
      }
      return element;
    });
  }

  /**
   * How much these rows hold, in words.
   * @param {number} from
   * @param {number} to
   */
  size(from, to) {
    const lines = this.rows[to - 1].line - this.rows[from].line + 1;
    if (lines === to - from) return counted(lines, "line");
    const length = this.rows.slice(from, to).reduce((sum, { start, end }) => sum + end - start, 0);
    return counted(length, "character");
  }

  /**
   * The start and the end, with a mark for what lies between.
   * @param {number} limit In rows.
   * @param {() => void} showAll
   */
  excerpt(limit, showAll) {
    const { length } = this.rows;
    // A full row wraps, and takes the room of several.
    const fitting = (/** @type {Row[]} */ rows, /** @type {number} */ room) => {
      const beyond = rows.findIndex(({ start, end }) => (room -= Math.max(1, Math.ceil((end - start) / 80))) < 0);
      return beyond < 0 ? rows.length : beyond;
    };
    const head = fitting(this.rows.slice(0, limit), Math.ceil((limit * 2) / 3));
    const tail = fitting(this.rows.slice(-limit).reverse(), Math.floor(limit / 3));
    if (head + tail + 1 >= length) return this.draw(0, length);
    const cut = button({ class: "cut" }, showAll, `${this.size(head, length - tail)} not shown. Show all`);
    return [...this.draw(0, head), cut, ...this.draw(length - tail, length)];
  }

  /**
   * The next match, going round at the end. Letter case is ignored.
   * @param {string} wanted
   * @param {{line: number, start: number}} from The match that is left.
   * @param {1 | -1} step
   * @returns {Row | undefined}
   */
  find(wanted, from, step) {
    const pattern = new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
    const count = this.#lines.length;
    for (let distance = 0; distance <= count; distance++) {
      const line = (from.line + step * distance + count) % count;
      let best;
      for (const { index, 0: text } of this.#lines[line].text.matchAll(pattern)) {
        if (distance === 0 && (index - from.start) * step <= 0) continue;
        best = { line, start: index, end: index + text.length };
        if (step === 1) break;
      }
      if (best) return best;
    }
    return undefined;
  }
}
