// Keeps a burst of events from becoming a burst of calls.

const GAP_MS = 200;
const RETRY_MS = 2000;
const POLL_MS = 5000;

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Returns a trigger. `read` runs at once, never twice at a time, again if it was triggered meanwhile, and again
 * after a pause if it failed.
 * @param {() => Promise<unknown>} read
 */
export function paced(read) {
  let [isWanted, isRunning] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    while (isWanted) {
      isWanted = false;
      try {
        await read();
        await sleep(GAP_MS);
      } catch (error) {
        console.warn(error);
        isWanted = true;
        await sleep(RETRY_MS);
      }
    }
    isRunning = false;
  };
}

/**
 * Reads a view again while it is on screen, since what runs unasked is logged without an event.
 * @param {HTMLElement} element
 * @param {() => unknown} refresh
 */
export function poll(element, refresh) {
  setInterval(() => element.isConnected && !document.hidden && refresh(), POLL_MS);
}
