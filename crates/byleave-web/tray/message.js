// "Reject with a message".

import { confirm } from "./dialog.js";
import { el } from "./dom.js";

/** @param {(message: string | undefined) => Promise<void>} reject */
export function askMessage(reject) {
  const text = el("textarea", { rows: "4", maxlength: "4000" });
  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) text.form?.requestSubmit();
  });
  return confirm(
    { title: "Reject with a message", verb: "Reject", tone: "danger", act: () => reject(text.value.trim() || undefined) },
    el("label", { class: "field" }, "Tell the agent why, or what to do", text),
  );
}
