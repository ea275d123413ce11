// What stands around the views: tabs, the attention count, the state of the connection, and the keys.

import { showAccount } from "./account.js";
import { byId, fill, isTyping } from "./dom.js";
import { follow } from "./events.js";
import { showKeys } from "./help.js";
import { history as historyView } from "./history.js";
import { Inbox } from "./inbox.js";
import { Jobs } from "./jobs.js";
import { rules } from "./rules.js";
import { sessions } from "./sessions.js";
import { PAUSE_MS, Typing } from "./typing.js";

/** @import { Me, View } from "./types.js" */

/** @param {Me} me */
export function start(me) {
  let [tab, waiting] = ["", 0];
  const inbox = new Inbox(me, {
    counted(count, hasMore) {
      waiting = count;
      const shown = `${count}${hasMore ? "+" : ""}`;
      document.title = count > 0 ? `(${shown}) byleave` : "byleave";
      fill(byId("count"), count > 0 && shown);
      fill(byId("waiting-text"), count === 1 ? "1 request waits" : `${shown} requests wait`);
      remind();
    },
    arrived: ({ agent, title }) => fill(byId("announcer"), `New request from ${agent}: ${title}`),
    opened() {
      if (tab === "inbox") address();
      remind();
    },
  });
  const typing = new Typing({ hold: () => inbox.hold(PAUSE_MS), showsEnded: () => tab === "inbox" && inbox.showsEnded });
  const jobs = new Jobs(me);
  /** @type {Map<string, View>} */
  const views = new Map(Object.entries({ inbox, sessions: sessions(me), jobs, rules: rules(me), history: historyView() }));

  /** So that a reload comes back to the same request, and never to another in its place. */
  function address() {
    history.replaceState(null, "", inbox.openId ? `#${new URLSearchParams({ request: inbox.openId })}` : location.pathname);
  }

  /** Whatever else is on screen, waiting requests stand above it. */
  function remind() {
    byId("waiting").hidden = waiting === 0 || (tab === "inbox" && (inbox.isPrompting || !inbox.openId));
  }

  function route() {
    const fragment = new URLSearchParams(location.hash.slice(1));
    const [request, job] = [fragment.get("request"), fragment.get("job")];
    const wanted = job ? "jobs" : ([...fragment.keys()].find((name) => views.has(name)) ?? "inbox");
    document.querySelector("dialog")?.close();
    if (wanted !== tab) {
      tab = wanted;
      fill(byId("view"), views.get(tab)?.element);
      for (const link of byId("tabs").querySelectorAll("a")) {
        link.setAttribute("aria-current", link.hash === `#${tab}` ? "page" : "false");
      }
      // Only the inbox follows events while it is out of sight.
      if (tab === "inbox") inbox.hold();
      else views.get(tab)?.changed({ topic: "reset" });
      remind();
    }
    if (job) jobs.open(job);
    else if (request) inbox.open(request.toLowerCase());
    if (tab === "inbox") address();
  }

  function next() {
    const isElsewhere = tab !== "inbox";
    if (isElsewhere) {
      history.pushState(null, "", "#inbox");
      route();
    }
    if (isElsewhere && inbox.isPrompting && inbox.openId) inbox.open(inbox.openId);
    else inbox.next();
  }

  /**
   * Says whether the key was a command.
   * @param {KeyboardEvent} event
   */
  function press(event) {
    const plain = event.ctrlKey || event.metaKey ? "" : event.key;
    if (plain === "n") next();
    else if (plain === "?") showKeys();
    else return views.get(tab)?.press?.(event) ?? false;
    return true;
  }

  addEventListener("keydown", (event) => {
    // A held Enter would press whichever button appears under the focus next.
    if (event.repeat && event.key === "Enter" && !event.shiftKey) return event.preventDefault();
    if (event.defaultPrevented || event.altKey || event.isComposing) return;
    if (isTyping(event)) return;
    if (document.querySelector("dialog[open]") || !press(event)) return typing.noteUnused(event);
    typing.noteCommand(event);
    event.preventDefault();
  });
  addEventListener("hashchange", route);
  addEventListener("paste", () => inbox.hold());
  document.addEventListener("visibilitychange", () => inbox.hold());
  // The button that closes a dialog may lie over a choice. This event does not bubble.
  addEventListener("close", () => inbox.hold(), { capture: true });
  // So may the button that dismisses a notice.
  byId("notice").addEventListener("click", () => inbox.hold());
  byId("next").addEventListener("click", next);
  byId("keys").addEventListener("click", showKeys);
  byId("account").addEventListener("click", () => showAccount(me));
  byId("tabs").hidden = byId("user").hidden = false;

  route();
  // The lists do not wait for the stream, which a proxy may hold back.
  inbox.changed({ topic: "reset" });
  follow(
    (change) => {
      inbox.changed(change);
      if (tab !== "inbox") views.get(tab)?.changed(change);
    },
    (isConnected) => (byId("offline").hidden = isConnected),
  );
}
