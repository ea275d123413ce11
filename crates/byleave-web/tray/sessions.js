// The sessions, with what each is doing. One opens to its story.

import { moment } from "./clock.js";
import { button, el, fill, link } from "./dom.js";
import { List } from "./list.js";
import { askMode, sessionName } from "./mode.js";
import { poll } from "./pace.js";
import { badge, firstStep, meta, remarks } from "./parts.js";
import { StoryPage } from "./story.js";
import { baseName } from "./text.js";
import { MODES } from "./words.js";

/** @import { Me, Session, View } from "./types.js" */

/**
 * @param {Session} session
 * @param {Me} me
 */
function drawSession(session, me) {
  const { id, title, state, agent, workspace, mode, last_active_at } = session;
  const modeBadge = Object.assign(badge(mode), { title: MODES.get(mode) ?? "" });
  const label = `Change mode of ${sessionName(session)}`;
  return el(
    "div",
    { class: "item" },
    el(
      "div",
      {},
      link({ session: id }, el("strong", {}, title)),
      meta(el("b", { title: workspace }, baseName(workspace)), agent, moment(last_active_at)),
      el("span", { class: "badges" }, badge(state), modeBadge, ...remarks(session, me)),
    ),
    el(
      "span",
      { class: "tools" },
      state !== "ended" && button({ class: "quiet", "data-id": id, "aria-label": label }, () => askMode(session, me), "Change mode"),
      button({}, () => (location.hash = `#${new URLSearchParams({ session: id })}`), "What it did"),
    ),
  );
}

/**
 * @param {Me} me
 * @returns {View}
 */
export function sessions(me) {
  const draw = (/** @type {Session} */ session) => drawSession(session, me);
  const empty = () => el("span", {}, "No session is open. ", firstStep());
  const lists = [
    new List({ title: "Open sessions", path: "/sessions?open=true&limit=50", empty, draw }),
    new List({ title: "Ended sessions", path: "/sessions?open=false&limit=20", empty: "None has ended yet.", draw }),
  ];
  const element = el("div", { class: "stack wide" });
  /** @type {StoryPage | null} */
  let page = null;

  function refresh() {
    for (const shown of page ? [page] : lists) shown.refresh();
  }

  /** @param {URLSearchParams} fragment */
  function show(fragment) {
    const id = fragment.get("session");
    page = id ? new StoryPage(id, me) : null;
    fill(element, ...(page ? [page] : lists).map((shown) => shown.element));
    scrollTo(0, 0);
    refresh();
  }

  poll(element, refresh);
  return { element, show, changed: ({ topic }) => topic !== "output" && refresh() };
}
