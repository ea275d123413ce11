// What stands around the views: tabs, the attention count, the state of the connection, and the keys.

import { showAccount } from "./account.js";
import { call } from "./api.js";
import { devices } from "./devices.js";
import { byId, fill, isTyping } from "./dom.js";
import { follow } from "./events.js";
import { showKeys } from "./help.js";
import { history as historyView } from "./history.js";
import { Inbox } from "./inbox.js";
import { Jobs } from "./jobs.js";
import { rules } from "./rules.js";
import { sessions } from "./sessions.js";
import { team } from "./team.js";
import { baseName } from "./text.js";
import { hasSecretInAddress } from "./token.js";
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
    arrived: ({ agent, project, title }) => fill(byId("announcer"), `New request from ${agent} in ${baseName(project)}: ${title}`),
    opened() {
      if (tab === "inbox") address();
      remind();
    },
  });
  const typing = new Typing({ hold: () => inbox.hold(PAUSE_MS), showsEnded: () => tab === "inbox" && inbox.showsEnded });
  const [jobs, paired] = [new Jobs(me), devices()];
  /** @type {Map<string, View>} */
  const views = new Map(Object.entries({ inbox, sessions: sessions(me), jobs, rules: rules(me), history: historyView(me), team: team(me) }));
  const lacking = me.role === "auditor" ? ["inbox", "sessions", "jobs", "rules"] : me.is_team ? [] : ["team"];
  for (const name of lacking) {
    views.delete(name);
    byId("tabs").querySelector(`[href="#${name}"]`)?.remove();
  }

  /** So that a reload comes back to the same request, and never to another in its place. */
  function address() {
    history.replaceState(null, "", inbox.openId ? `#${new URLSearchParams({ request: inbox.openId })}` : location.pathname);
  }

  /** Whatever else is on screen, waiting requests stand above it. */
  function remind() {
    byId("waiting").hidden = waiting === 0 || (tab === "inbox" && (inbox.isPrompting || !inbox.openId));
  }

  function route() {
    // main.js loads the page again for these, and has to find them in the address.
    if (hasSecretInAddress()) return;
    const fragment = new URLSearchParams(location.hash.slice(1));
    const request = fragment.get("request");
    // `#job=ID` is under the tab `#jobs`.
    const named = [...fragment.keys()].flatMap((name) => [name, `${name}s`]);
    const wanted = named.find((name) => views.has(name)) ?? (views.has("inbox") ? "inbox" : "history");
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    if (wanted !== tab) {
      tab = wanted;
      fill(byId("view"), views.get(tab)?.element);
      for (const link of byId("tabs").querySelectorAll("a")) {
        link.setAttribute("aria-current", link.hash === `#${tab}` ? "page" : "false");
      }
      if (tab === "inbox") inbox.hold();
      remind();
    }
    views.get(tab)?.show?.(fragment);
    // Only the inbox follows events while it is out of sight.
    if (tab !== "inbox") views.get(tab)?.changed({ topic: "reset" });
    if (request) inbox.open(request.toLowerCase());
    if (tab === "inbox") address();
  }

  /** Every screen depends on the role, so a new one loads the page again. */
  async function followAccount() {
    if (paired.element.isConnected) paired.refresh();
    if ((await call("/me")).role !== me.role) location.reload();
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
  byId("account").addEventListener("click", () => showAccount(me, paired));
  byId("tabs").hidden = byId("user").hidden = false;

  route();
  // The lists do not wait for the stream, which a proxy may hold back.
  inbox.changed({ topic: "reset" });
  follow(
    (change) => {
      if (change.topic === "user") followAccount().catch(console.warn);
      inbox.changed(change);
      if (tab !== "inbox") views.get(tab)?.changed(change);
    },
    (isConnected) => {
      if (isConnected && !byId("offline").hidden) inbox.reconnected();
      byId("offline").hidden = isConnected;
    },
  );
}
