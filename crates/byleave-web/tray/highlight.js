// Colours a command line, and marks the parts of it that need the approval.

/** The class of each style, by its number. */
export const STYLES = ["", "program", "string", "operator", "marked"];
const [PLAIN, PROGRAM, STRING, OPERATOR, MARKED] = STYLES.keys();
/** These bound the work on a line that was written to be slow. */
const MAX_MARKED = 256;
const MAX_PLACES = 64;

/**
 * A style for each unit of the line. Colour is only an aid to reading, so a rough lexer will do.
 * @param {string} line
 * @param {string[][]} marked
 */
export function highlight(line, marked) {
  const styles = new Uint8Array(line.length);
  let [quote, isProgram] = ["", true];
  for (let at = 0; at < line.length; at++) {
    const [char, before] = [line[at], line[at - 1] ?? " "];
    if (quote || char === "'" || char === '"') {
      quote = quote === char ? "" : quote || char;
      styles[at] = STRING;
    } else if ("|&;()`<>".includes(char)) {
      isProgram = !"<>)".includes(char) && before !== ">";
      styles[at] = OPERATOR;
    } else {
      isProgram &&= char !== " " || " |&;(`".includes(before);
      styles[at] = isProgram ? PROGRAM : PLAIN;
    }
  }
  for (const [first, ...rest] of marked.slice(0, MAX_MARKED)) {
    let start = first ? line.indexOf(first) : -1;
    for (let places = 0; start >= 0 && places < MAX_PLACES; places++) {
      const end = follow(line, start + first.length, rest) ?? start;
      const isInWord = /[\p{L}\p{N}]/u.test(line.charAt(start - 1) + line.charAt(end));
      if (!isInWord) styles.fill(MARKED, start, end);
      start = line.indexOf(first, start + first.length);
    }
  }
  return styles;
}

/**
 * Where the words end, if they come next.
 * @param {string} line
 * @param {number} at
 * @param {string[]} words
 */
function follow(line, at, words) {
  for (const word of words) {
    while (at < line.length && " '\"".includes(line[at])) at++;
    if (!line.startsWith(word, at)) return null;
    at += word.length;
  }
  return at;
}
