// Shows a program's colours as colours. Every other control sequence stays visible, as an escape.

import { escape } from "./text.js";

// eslint-disable-next-line no-control-regex -- The escape character is what this looks for.
const STYLE = /\x1b\[([\d;]*)m/;
/** The theme's own, so that no text can be hidden in the background. Black and white are the usual colour. */
const COLOURS = ["", "red", "green", "yellow", "blue", "blue", "blue", ""];
/** How many more numbers belong to an extended colour, by the number that follows its 38 or 48. */
const EXTENDED = new Map([[5, 2], [2, 4]]);

/** @param {string} text */
export function coloured(text) {
  let [colour, isBold] = ["", false];
  // Each second piece is what a sequence has captured.
  return text.split(STYLE).flatMap((piece, index) => {
    if (index % 2 === 0) {
      const span = Object.assign(document.createElement("span"), { className: `${colour}${isBold ? " bold" : ""}` });
      span.textContent = piece.replace(/\r\n/g, "\n").replace(/[^\t\n]+/g, escape);
      return piece ? span : [];
    }
    for (const codes = piece.split(";").map(Number); codes.length > 0; ) {
      const code = codes.shift() ?? 0;
      if (code === 0 || code === 1 || code === 22) isBold = code === 1;
      if (code === 0 || (code >= 30 && code <= 39) || (code >= 90 && code <= 97)) colour = COLOURS[code % 10] ?? "";
      if (code === 38 || code === 48) codes.splice(0, EXTENDED.get(codes[0]) ?? 0);
    }
    return [];
  });
}
