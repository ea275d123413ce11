// "Reject with a message".

import { confirm } from "./dialog.js";
import { el } from "./dom.js";
import { meta, whose } from "./parts.js";
import { shorten } from "./text.js";

/** @import { Request } from "./types.js" */

/** @type {{request: string, text: string} | undefined} Closing the dialog to look at the request again loses nothing. */
let draft;

/**
 * @param {Request} request
 * @param {(message: string | undefined) => Promise<void>} reject
 */
export function askMessage(request, reject) {
  const text = el("textarea", { rows: "4", maxlength: "4000" });
  if (draft?.request === request.id) text.value = draft.text;
  text.addEventListener("input", () => (draft = { request: request.id, text: text.value }));
  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) text.form?.requestSubmit();
  });
  return confirm(
    { title: "Reject with a message", verb: "Reject", tone: "danger", act: () => reject(text.value.trim() || undefined) },
    el("p", {}, el("code", {}, shorten(request.summary, 120)), meta(...whose(request, { isLinked: false }))),
    el("label", { class: "field" }, "Tell the agent why, or what to do", text),
  );
}
