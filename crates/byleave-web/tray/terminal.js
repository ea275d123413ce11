// Lets a person vouch for a terminal in which they have run `byleave join` or `byleave team`.

import { call } from "./api.js";
import { confirm } from "./dialog.js";
import { el } from "./dom.js";
import { notify } from "./notice.js";
import { shorten } from "./text.js";
import { takeFromAddress } from "./token.js";

/** @import { Me } from "./types.js" */

/**
 * Asks, if the address is a terminal's link, and returns once the person has chosen.
 * @param {Me} me
 */
export async function signInTerminal(me) {
  const digest = takeFromAddress("terminal");
  if (digest === null) return;
  const name = shorten(takeFromAddress("name") ?? "", 60);
  const code = `${digest.slice(0, 4)}-${digest.slice(4, 8)}`.toUpperCase();
  async function act() {
    await call("/sign-in/terminal", "POST", { digest });
    notify("good", "The terminal is signed in. You can go back to it.");
  }
  const dialog = confirm(
    { title: "Sign a terminal in?", verb: "Sign it in", tone: "primary", isGuarded: true, act },
    el("p", {}, "A terminal that calls itself ", el("strong", {}, name), " wants to act as ", el("strong", {}, me.name), " for ten minutes, in which it can join a machine in your name."),
    el("p", { class: "terminal-code" }, code),
    el("p", { class: "alert mild" }, "Go on only if you have just run byleave yourself, and it shows this code. If someone has sent you this link, go back."),
  );
  await new Promise((resolve) => dialog.addEventListener("close", resolve));
}
