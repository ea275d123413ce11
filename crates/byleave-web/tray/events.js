// Follows the server's events. `EventSource` cannot send a token, so the stream is read with `fetch`.

import { send } from "./api.js";

/** @import { Change } from "./types.js" */

/** The server writes at least every 15 seconds, so a longer silence is a dead connection. */
const SILENCE_MS = 40_000;
const RETRY_MS = [250, 1000, 2000, 5000];
const POLL_MS = 10_000;

/**
 * Never returns.
 * @param {(change: Change) => void} changed
 * @param {(isConnected: boolean) => void} connected
 */
export async function follow(changed, connected) {
  let [last, failures, hasYielded] = ["", 0, false];
  let stream = new AbortController();
  // A browser has six connections to a host, and each push opens another tab. So a hidden tab leaves the stream to
  // the newest one, and polls.
  const tabs = new BroadcastChannel("byleave.events");
  tabs.addEventListener("message", () => {
    hasYielded = document.hidden;
    if (hasYielded) stream.abort();
  });

  for (;;) {
    stream = new AbortController();
    tabs.postMessage("following");
    try {
      for await (const block of blocks(last, stream)) {
        failures = 0;
        connected(true);
        const field = (/** @type {string} */ name) => new RegExp(`^${name}: ?(.*)$`, "m").exec(block)?.[1];
        const topic = field("event");
        if (topic) changed({ ...JSON.parse(field("data") ?? "{}"), topic });
        last = field("id") ?? last;
      }
    } catch (error) {
      if (!hasYielded) console.warn(error);
    }
    if (!hasYielded) {
      connected(false);
      await pause(RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]);
    }
    while (hasYielded && document.hidden) {
      await pause(POLL_MS);
      changed({ topic: "reset" });
    }
    hasYielded = false;
  }
}

/**
 * The text of each event or comment.
 * @param {string} last The id to resume after.
 * @param {AbortController} stream
 */
async function* blocks(last, stream) {
  const watch = () => setTimeout(() => stream.abort(), SILENCE_MS);
  let [watchdog, unread] = [watch(), ""];
  try {
    const { body } = await send("/events", { headers: last ? { "last-event-id": last } : {}, signal: stream.signal });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk; (chunk = (await reader?.read())?.value) !== undefined; ) {
      clearTimeout(watchdog);
      watchdog = watch();
      const complete = (unread + chunk).split("\n\n");
      unread = complete.pop() ?? "";
      yield* complete;
    }
  } finally {
    clearTimeout(watchdog);
    stream.abort();
  }
}

/**
 * Ends early when the person or the network comes back.
 * @param {number} ms
 */
async function pause(ms) {
  const waiting = new AbortController();
  await new Promise((resolve) => {
    setTimeout(resolve, ms);
    addEventListener("online", resolve, { signal: waiting.signal });
    document.addEventListener("visibilitychange", resolve, { signal: waiting.signal });
  });
  waiting.abort();
}
