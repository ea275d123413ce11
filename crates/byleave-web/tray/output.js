// A job's stored output. It is read when an event says that there is more, so it holds no connection open.

import { at, isProblem, send } from "./api.js";
import { coloured } from "./colours.js";
import { button, el } from "./dom.js";
import { paced } from "./pace.js";

/** Laying out more than this at each write would stall a phone. */
const MAX_SHOWN = 100_000;

/** @param {string} job */
export function output(job) {
  /** @type {ArrayBuffer[]} The server stores at most 16 MiB. */
  const chunks = [];
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  let [offset, shown] = [0, ""];
  const text = el("pre", { class: "output", tabindex: "0", role: "log", "aria-label": "Output", "aria-live": "off" });
  const cut = button({ class: "cut", hidden: true }, download, "Earlier output is not shown here. Download all");
  const save = button({ class: "link", hidden: true }, download, "Download the output");
  const element = el("div", { class: "stack" }, el("div", { class: "listing" }, cut, text), el("p", {}, save));

  function download() {
    const url = URL.createObjectURL(new Blob(chunks, { type: "application/octet-stream" }));
    el("a", { href: url, download: `job-${job}.log` }).click();
    // A browser may read it only after the click has returned.
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
  }

  async function readMore() {
    const bytes = await (await send(`${at("jobs", job)}/output?offset=${offset}`)).arrayBuffer();
    if (bytes.byteLength === 0) return false;
    chunks.push(bytes);
    offset += bytes.byteLength;
    shown += decoder.decode(bytes, { stream: true });
    if (shown.length > MAX_SHOWN) [shown, cut.hidden] = [shown.slice(-MAX_SHOWN), false];
    return true;
  }

  function draw() {
    const isFollowing = text.scrollTop + text.clientHeight >= text.scrollHeight - 8;
    text.replaceChildren(...coloured(shown));
    save.hidden = !cut.hidden;
    if (isFollowing) text.scrollTop = text.scrollHeight;
  }

  const refresh = paced(async () => {
    const [before, start] = [offset, performance.now()];
    try {
      let hasMore = element.isConnected;
      while (hasMore && performance.now() - start < 500) hasMore = await readMore();
      if (hasMore) refresh();
    } catch (error) {
      if (!isProblem(error, "not_found")) throw error;
    } finally {
      if (offset > before) draw();
    }
  });
  return { element, refresh };
}
