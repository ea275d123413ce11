// The diff of a turn or a session, and the undoing of it.

import { at, call, explain, find, withQuery } from "./api.js";
import { confirm, openWhole } from "./dialog.js";
import { button, el, fill } from "./dom.js";
import { Listing } from "./listing.js";
import { notify } from "./notice.js";
import { showWhole } from "./pager.js";
import { lines } from "./sheet.js";
import { baseName, counted } from "./text.js";

/** @import { Changes, FileChange } from "./types.js" */
/** @typedef {{turn?: string, file?: string}} Which With no turn, it is all of the session's. */

/** Of one file. The full view has the rest. */
const SHOWN_ROWS = 400;
const OPEN_FILES = 20;
const LISTED_FILES = 500;

/**
 * @param {FileChange} file
 * @param {number} index
 */
function drawFile({ path, change, left_alone, diff }, index) {
  const content = lines(null, diff ?? "Not shown: the diff is too long.");
  const count = (/** @type {string} */ tone) => content.filter((line) => line.tone === tone).length;
  const body = el("div", { class: `listing${content[0].tone === "hunk" ? " numbered" : ""}` });
  const summary = el(
    "summary",
    {},
    el("code", {}, path),
    el("span", { class: "badge" }, change),
    count("added") > 0 && el("span", { class: "badge good" }, `+${count("added")}`),
    count("removed") > 0 && el("span", { class: "badge bad" }, `−${count("removed")}`),
  );
  const warning = left_alone && el("p", { class: "alert mild" }, `Undo leaves it alone: ${left_alone}.`);
  const element = el("details", { class: "file", open: index < OPEN_FILES }, summary, warning, body);
  const showAll = () => showWhole({ title: path, command: [], content, facts: [], marked: [] });
  const draw = () => fill(body, ...(element.open ? new Listing(content, []).excerpt(SHOWN_ROWS, showAll) : []));
  element.addEventListener("toggle", draw);
  draw();
  return element;
}

/**
 * @param {string} session
 * @param {Which} which
 * @param {FileChange[]} files
 * @param {() => void} undone
 */
function askUndo(session, which, files, undone) {
  const alone = files.filter((file) => file.left_alone);
  const hasCommits = files.some(({ path, left_alone }) => !left_alone && baseName(path) === ".git");
  async function act() {
    /** @type {Changes} */
    const done = await call(`${at("sessions", session)}/undo`, "POST", which);
    const left = done.files.filter((file) => file.left_alone);
    const restored = `Undid the changes to ${counted(done.files.length - left.length, "file")}.`;
    if (left.length === 0) notify("good", restored);
    else notify("bad", `${restored} Left alone:`, left.map(({ path }) => path).join(", "), left[0].left_alone);
    undone();
  }
  confirm(
    { title: "Undo these changes?", verb: "Undo", tone: "danger", isGuarded: true, act },
    el("p", {}, `This puts back ${counted(files.length - alone.length, "file")}`, alone.length > 0 && `, and leaves ${alone.length} alone`, "."),
    hasCommits && el("p", { class: "alert mild" }, "It takes back the commits, branches and staging too. What was pushed stays on the remote."),
    el("p", { class: "note" }, "The undo gets a row of its own in the session, from which it can be undone too."),
  );
}

/**
 * @param {string} session
 * @param {Which} which
 */
export async function showChanges(session, which) {
  const body = el("div", { class: "files", tabindex: "0", role: "region", "aria-label": "Files" }, el("p", { class: "note" }, "Loading…"));
  const [status, undoing] = [el("span", { role: "status" }), el("div")];
  const footer = el("div", { class: "actions" }, status, undoing, button({}, () => dialog.close(), "Close"));
  const dialog = openWhole(which.turn ? `Changes of turn ${which.turn}` : "Changes of this session", body, footer);
  /** @type {Changes | null} */
  let changes;
  try {
    changes = await find(withQuery(`${at("sessions", session)}/changes`, which));
  } catch (error) {
    return fill(body, el("p", { class: "alert" }, explain(error)));
  }
  const files = changes?.files ?? [];
  if (files.length === 0) return fill(body, el("p", { class: "note" }, "No change to a file is recorded, or it has made room for newer ones."));
  const rest = files.length > LISTED_FILES && `${files.length - LISTED_FILES} more are not listed. byleave diff prints them all.`;
  fill(body, ...files.slice(0, LISTED_FILES).map(drawFile), rest && el("p", { class: "note" }, rest));
  fill(status, counted(files.length, "file"));
  if (files.some((file) => !file.left_alone)) {
    fill(undoing, button({}, () => askUndo(session, which, files, () => dialog.close()), "Undo…"));
  }
}
