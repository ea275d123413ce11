// The machines that have joined this server, and the policy that they get.

import { at, call, find } from "./api.js";
import { moment } from "./clock.js";
import { confirm } from "./dialog.js";
import { button, el, fill, link } from "./dom.js";
import { List } from "./list.js";
import { paced, poll } from "./pace.js";
import { showWhole } from "./pager.js";
import { badge, facts, meta } from "./parts.js";
import { lines } from "./sheet.js";
import { sentence } from "./text.js";

/** @import { Machine, Me, Policy, View } from "./types.js" */

const WHEN_EXPIRED = {
  keep: "it goes on applying",
  ask: "no allow rule applies, so whatever leaves the sandbox asks",
  stop: "nothing runs",
};

/** @param {Machine} machine */
function askToRevoke({ id, name, person }) {
  const act = () => call(`${at("machines", id)}/revoke`, "POST");
  const effect = `The server takes nothing more from this machine of ${person}, and sends it no more answers or policies. Its history stays.`;
  return confirm({ title: `Revoke ${name}?`, verb: "Revoke", tone: "danger", act }, el("p", {}, effect));
}

/**
 * @param {Machine} machine
 * @param {Policy | null} policy
 * @param {Me} me
 * @param {() => unknown} changed
 */
function drawMachine(machine, policy, me, changed) {
  const { id, name, person, state, version, policy_version, policy_problem, last_contact_at, breaks } = machine;
  const isJoined = state === "joined";
  const isBehind = isJoined && policy !== null && policy_version !== policy.version;
  const revoke = () => askToRevoke(machine).addEventListener("close", changed);
  const readsAll = me.role === "admin" || me.role === "auditor";
  return el(
    "div",
    { class: "item" },
    el(
      "div",
      {},
      link({ history: "", machine: id, ...(readsAll && { everyone: "true" }) }, el("strong", {}, name)),
      meta(el("b", {}, person), `byleave ${version}`, el("span", {}, "last contact ", moment(last_contact_at)), id),
      el(
        "span",
        { class: "badges" },
        badge(state),
        el("span", { class: `badge ${isBehind ? "warning" : ""}` }, policy_version === null ? "no policy" : `policy ${policy_version}`),
        breaks.length > 0 && el("span", { class: "badge bad" }, "history broken"),
      ),
      ...[policy_problem, ...breaks].map((problem) => problem && el("p", { class: "alert mild" }, sentence(problem))),
    ),
    isJoined && me.role !== "auditor" && me.role !== "agent" && button({ "data-id": id, "aria-label": `Revoke ${name}` }, revoke, "Revoke"),
  );
}

/** @param {Policy | null} policy */
function drawPolicy(policy) {
  if (!policy) return [el("p", { class: "note" }, "None is published. An admin does that with ", el("code", {}, "byleave team publish"), ".")];
  const { name, version, expires_at, when_expired, published_by, published_at, key, text } = policy;
  const title = [name, `version ${version}`].filter(Boolean).join(", ");
  const hasExpired = Date.parse(expires_at) <= Date.now();
  const read = () => showWhole({ title, command: [], content: lines("plain", text.replaceAll("\r\n", "\n")), facts: [], marked: [] });
  const about = facts([
    ["Published", el("span", {}, moment(published_at), ` by ${published_by}`)],
    [hasExpired ? "EXPIRED" : "Expires", el("span", {}, moment(expires_at), `, after which ${WHEN_EXPIRED[when_expired]}`)],
    ["Key", el("code", {}, key)],
  ]);
  return [el("div", { class: "item" }, el("div", {}, el("strong", {}, title), about), button({}, read, "Read it"))];
}

/**
 * @param {Me} me
 * @returns {View}
 */
export function team(me) {
  /** @type {Policy | null} */
  let policy = null;
  const card = el("div", { class: "card" }, el("p", { class: "note" }, "Loading…"));
  /** @type {List<Machine & {newest?: number}>} */
  const machines = new List({
    title: "Machines",
    path: "/machines?limit=100",
    empty: () => el("span", {}, "None has joined. On each, run ", el("code", {}, `byleave join ${location.origin}`), "."),
    // A row is drawn again only if its item differs, and it depends on the newest policy too.
    arrange: (items) => items.map((machine) => ({ ...machine, newest: policy?.version })),
    draw: (machine) => drawMachine(machine, policy, me, refresh),
  });
  let isDrawn = false;
  const refresh = paced(async () => {
    const before = policy?.version;
    policy = await find("/policy");
    if (!isDrawn || policy?.version !== before) fill(card, ...drawPolicy(policy));
    isDrawn = true;
    machines.refresh();
  });
  const section = el("section", { class: "list", "aria-label": "Policy" }, el("h2", {}, "Policy"), card);
  const element = el("div", { class: "stack wide" }, section, machines.element);
  poll(element, refresh);
  return { element, changed: ({ topic }) => topic === "reset" && refresh() };
}
