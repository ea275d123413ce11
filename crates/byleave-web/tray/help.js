// The list of keys.

import { open } from "./dialog.js";
import { button, el } from "./dom.js";

const KEYS = [
  ["1", "Allow once"],
  ["2", "Allow always, after confirming the scope"],
  ["3", "Reject"],
  ["4", "Reject with a message"],
  ["5", "Reject and stop the turn"],
  ["← →", "Move among the choices; Enter picks one"],
  ["n", "Next waiting request"],
  ["j k", "Down and up the list"],
  ["/", "Filter the requests, or search the history"],
  ["f", "Full view: Home, End, and / to search"],
  ["m", "Change the mode of the request's session"],
  ["x", "Cancel the open job"],
  ["Esc", "Close a dialog"],
];

export function showKeys() {
  const rows = KEYS.flatMap(([keys, does]) => [
    el("dt", {}, ...keys.split(" ").map((key) => el("kbd", {}, key))),
    el("dd", {}, does),
  ]);
  const dialog = open("Keys", el("dl", { class: "keys" }, ...rows), el("div", { class: "actions" }, button({}, () => dialog.close(), "Close")));
}
