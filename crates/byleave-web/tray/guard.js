// Ignores input that was meant for whatever was on screen before.

export const GUARD_MS = 400;

export class Guard {
  isArmed = false;
  #timer = 0;
  #until = 0;
  #changed;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
  }

  /** Never shortens a hold that is under way. */
  hold(ms = GUARD_MS) {
    this.#until = Math.max(this.#until, performance.now() + ms);
    this.#set(false);
    clearTimeout(this.#timer);
    // The time counts from a frame, so it does not pass while the tab is hidden or the page is still being laid out.
    const timer = (this.#timer = setTimeout(() =>
      requestAnimationFrame(() => {
        if (timer !== this.#timer) return;
        this.#timer = setTimeout(() => this.#set(true), Math.max(GUARD_MS, this.#until - performance.now()));
      }),
    ));
  }

  /** @param {boolean} isArmed */
  #set(isArmed) {
    this.isArmed = isArmed;
    this.#changed();
  }
}
