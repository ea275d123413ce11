// A tool's input, read from its raw text. `JSON.parse` would round big numbers and drop repeated keys.

/**
 * Each field in the order written, or null if the input is not an object.
 * @param {string} input
 * @returns {[name: string, value: string][] | null}
 */
export function fields(input) {
  try {
    JSON.parse(input);
  } catch {
    return null;
  }
  if (!input.trimStart().startsWith("{")) return null;
  /** @type {[string, string][]} */
  const found = [];
  let [depth, start, colon] = [0, input.indexOf("{") + 1, 0];
  for (let at = start; at < input.length; at++) {
    const char = input[at];
    if (char === '"') {
      for (at++; input[at] !== '"'; at++) if (input[at] === "\\") at++;
    } else if (depth === 0 && char === ":") {
      colon = at;
    } else if (depth === 0 && (char === "," || char === "}") && colon > start) {
      found.push([unquoted(input.slice(start, colon)), unquoted(input.slice(colon + 1, at))]);
      start = at + 1;
    } else if (char === "{" || char === "[") {
      depth++;
    } else if (char === "}" || char === "]") {
      depth--;
    }
  }
  return found;
}

/**
 * @param {string} raw
 * @returns {string}
 */
function unquoted(raw) {
  const text = raw.trimStart().startsWith('"') ? JSON.parse(raw) : null;
  // Half a surrogate pair has no glyph, so it stays as it was written.
  return text === null || /\p{Cs}/u.test(text) ? raw.trim() : text;
}
