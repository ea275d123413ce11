// Tells a sentence from commands, since the tray's keys are letters and digits. The terminal's inbox does the same.

import { byId, isTyping } from "./dom.js";

/** A pause in the middle of a sentence. */
export const PAUSE_MS = 1500;
/** The letters that change what the next key would act on. */
const MOVES = ["j", "k", "m", "n"];
/** No sentence has these in it. */
const ENDS = ["Escape", "Tab", "ArrowUp", "ArrowDown"];

/** @param {KeyboardEvent} event */
function isText({ key, ctrlKey, metaKey, altKey }) {
  return !ctrlKey && !metaKey && !altKey && (/^.$/u.test(key) || key === "Enter");
}

export class Typing {
  #lastStray = -Infinity;
  #lastMove = -Infinity;
  /** No pause ends the sentence. Only a click, or a key that cannot be part of one, does. */
  #isLocked = false;
  #inbox;

  /**
   * @param {object} inbox
   * @param {() => void} inbox.hold Keeps the open request from taking an answer.
   * @param {() => boolean} inbox.showsEnded Whether the request on screen waits no more.
   */
  constructor(inbox) {
    this.#inbox = inbox;
    // These capture, so that no dialog or button sees the key first.
    addEventListener("keydown", (event) => this.#intercept(event), { capture: true });
    addEventListener("pointerdown", () => this.#end(), { capture: true });
  }

  /** @param {KeyboardEvent} event A key that was taken as a command. */
  noteCommand({ key }) {
    if (MOVES.includes(key)) this.#lastMove = performance.now();
  }

  /** @param {KeyboardEvent} event A key that nothing has used. */
  noteUnused(event) {
    if (!isText(event)) return;
    // What follows a 4 is a message, which an ended request has no dialog for.
    const beginsMessage = event.key === "4" && this.#inbox.showsEnded();
    // Space and Enter press buttons, and a digit is an answer that came too early or a dialog's option.
    if (beginsMessage || !/^([1-5 ]|Enter)$/.test(event.key)) this.#noteStray();
  }

  /** @param {KeyboardEvent} event */
  #intercept(event) {
    if (ENDS.includes(event.key)) return this.#end();
    const isUnderWay = this.#isLocked || performance.now() < this.#lastStray + PAUSE_MS;
    if (!isUnderWay || !isText(event) || isTyping(event)) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    this.#noteStray();
  }

  #noteStray() {
    this.#lastStray = performance.now();
    // A move and a stray letter began a word, so the person did not choose what is open. Or they have not seen that
    // their request ended.
    if (this.#lastStray < this.#lastMove + PAUSE_MS || this.#inbox.showsEnded()) this.#setLocked(true);
    this.#inbox.hold();
  }

  #end() {
    this.#lastStray = this.#lastMove = -Infinity;
    this.#setLocked(false);
  }

  /** @param {boolean} isLocked */
  #setLocked(isLocked) {
    this.#isLocked = isLocked;
    byId("keys-off").hidden = !isLocked;
  }
}
