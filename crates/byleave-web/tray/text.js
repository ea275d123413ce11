// Text from agents, shown harmlessly. This mirrors byleave-core's `text`.

/** @import { OsText } from "./types.js" */

const DECEPTIVE = /[\p{Cc}\p{Default_Ignorable_Code_Point}\u{2028}\u{2029}\u{fff9}-\u{fffb}]/gu;
/** @type {Record<string, string>} */
const NAMED = { "\t": "\\t", "\r": "\\r", "\n": "\\n" };
/** In hexadecimal: one well-formed UTF-8 sequence, or else one stray byte. */
const SEQUENCE = new RegExp(
  "[0-7].|(?:c[2-9a-f]|d.)T|(?:e0[ab].|e[1-9abcef]T|ed[89].)T|(?:f0[9ab].|f[1-3]T|f48.)TT|(..)".replaceAll("T", "[89ab]."),
  "g",
);

/**
 * One line in which nothing can hide or reorder text.
 * @param {string} text
 */
export function escape(text) {
  return text.replace(DECEPTIVE, (found) => NAMED[found] ?? `\\u{${found.codePointAt(0)?.toString(16)}}`);
}

/**
 * Bytes that are not UTF-8 appear as `\xNN`.
 * @param {OsText} text
 */
export function osText(text) {
  if (typeof text === "string") return text;
  return text.hex.replace(SEQUENCE, (bytes, stray) =>
    stray ? `\\x${stray}` : decodeURIComponent(bytes.replace(/../g, "%$&")),
  );
}

/**
 * Cuts the middle, since a command's end matters as much as its start.
 * @param {string} text
 * @param {number} limit In code points.
 */
export function shorten(text, limit) {
  // A code point has at most two units, so megabytes need not be taken apart.
  const start = [...text.slice(0, 2 * limit + 2)];
  if (start.length <= limit) return text;
  const tail = Math.floor(limit / 3);
  return `${start.slice(0, limit - tail - 1).join("")}…${[...text.slice(-2 * limit)].slice(-tail).join("")}`;
}

/** @param {string} text Prose, in which a line break means no more than a space. */
export function oneLine(text) {
  return text.trim().replace(/\s+/g, " ");
}

/** @param {string} path */
export function baseName(path) {
  return path.split("/").findLast(Boolean) ?? path;
}

/** @param {string} word */
export function quote(word) {
  return /^[\w\-./:=@%+,]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} text */
export function sentence(text) {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}${/[.!?]$/.test(text) ? "" : "."}`;
}
