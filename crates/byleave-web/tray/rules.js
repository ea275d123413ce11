// The saved rules, those that are suggested, and what one rule has decided.

import { drawActivity } from "./activity.js";
import { at, call, page, withQuery } from "./api.js";
import { moment } from "./clock.js";
import { confirm } from "./dialog.js";
import { button, el, fill, link } from "./dom.js";
import { List } from "./list.js";
import { notify } from "./notice.js";
import { facts, meta, whose } from "./parts.js";
import { drawScope } from "./scope.js";
import { baseName, counted, shorten } from "./text.js";

/** @import { Activity, Me, Rule, Scope, Suggestion, View } from "./types.js" */

/** @param {Scope[]} scope */
const drawScopes = (scope) => el("ul", { class: "scopes" }, ...scope.map((rule) => el("li", {}, drawScope(rule))));
/** @param {Scope[]} scope */
const patternsOf = (scope) => shorten(scope.flatMap(({ patterns }) => patterns).join(", "), 80);

/** @returns {Promise<Rule[]>} */
async function allRules() {
  const rules = [];
  for (let /** @type {string | undefined} */ path = "/rules?limit=1000"; path; ) {
    /** @type {{items: Rule[], next: string | undefined}} */
    const { items, next } = await page(path);
    rules.push(...items);
    path = next;
  }
  return rules;
}

/**
 * @param {Rule} rule
 * @param {Rule[]} all
 */
function askRevoke(rule, all) {
  const { id, scope, project } = rule;
  const isTwin = (/** @type {Rule} */ other) =>
    other.id !== id && other.project === project && JSON.stringify(other.scope) === JSON.stringify(scope);
  const twins = all.filter(isTwin).map((twin) => el("li", {}, drawOrigin(twin)));
  async function act() {
    await call(at("rules", id), "DELETE");
    notify("good", "Revoked:", scope.patterns.join(", "));
  }
  confirm(
    { title: "Revoke this rule?", verb: "Revoke", tone: "danger", act },
    drawScopes([scope]),
    drawOrigin(rule),
    twins.length > 0
      ? el("div", { class: "alert mild" }, "The same rule is saved here too, and goes on allowing it:", el("ul", {}, ...twins))
      : el("p", {}, "What only this rule allows will ask again."),
  );
}

/** @param {Rule} rule */
function drawOrigin(rule) {
  const lifetime = rule.for === "always" ? "always" : `for one ${rule.for}`;
  return meta(lifetime, ...whose(rule, { isLinked: true }), moment(rule.created_at), link({ rule: rule.id }, `rule ${rule.id}`));
}

/**
 * @param {Rule} rule
 * @param {() => Rule[]} all
 * @param {Me} me
 */
function drawRule(rule, all, me) {
  const attributes = { "data-id": rule.id, "aria-label": `Revoke ${patternsOf([rule.scope])}`, disabled: me.role === "agent" };
  const revoke = button(attributes, () => askRevoke(rule, all()), "Revoke");
  return el("div", { class: "item" }, el("div", {}, drawScope(rule.scope), drawOrigin(rule)), revoke);
}

/**
 * @param {Suggestion} suggestion
 * @param {Me} me
 */
function drawSuggestion({ id, project, scope, prompts_saved, example }, me) {
  async function act() {
    await call(`${at("suggestions", id)}/accept`, "POST");
    notify("good", "Saved:", patternsOf(scope));
  }
  const ask = () =>
    confirm(
      { title: "Save this rule?", verb: "Save", tone: "primary", isGuarded: true, act },
      el("p", {}, "In ", el("code", {}, project), ", always allow:"),
      drawScopes(scope),
      el("p", { class: "note" }, "Waiting requests that it covers are allowed with it."),
    );
  const saving = el("strong", {}, `would have saved ${counted(prompts_saved, "prompt")}`);
  const about = meta(el("b", { title: project }, baseName(project)), saving, el("span", {}, "such as ", el("code", {}, shorten(example, 60))));
  const accept = button({ "data-id": id, "aria-label": `Accept ${patternsOf(scope)}`, disabled: me.role === "agent" }, ask, "Accept");
  return el("div", { class: "item" }, el("div", {}, ...scope.map(drawScope), about), accept);
}

/**
 * One rule, saved or from a file, and what it has decided.
 * @param {string} id
 * @param {Me} me
 */
function rulePage(id, me) {
  const card = el("div", { class: "card" });
  /** @type {List<Activity>} */
  const decided = new List({
    title: "What it has decided",
    path: withQuery("/activity", { rule: id, limit: 50 }),
    empty: "Nothing in the history.",
    draw: (activity) => drawActivity(activity, me, { namesSession: true }),
    drawn: describe,
  });
  async function describe() {
    const all = await allRules();
    const saved = all.find((rule) => rule.id === id);
    if (saved) return fill(card, drawRule(saved, () => all, me));
    const known = decided.items.flatMap(({ rules }) => rules).find((rule) => rule.id === id);
    const isFromFile = known && !known.origin.startsWith("saved rule");
    const where = isFromFile ? `${known.origin}, when it last decided. It is changed by editing that.` : "It was revoked, or ended with its turn or session.";
    fill(card, el("div", { class: "item" }, facts([["Rule", el("code", {}, known?.text || id)], ["Where", where]])));
  }
  return { element: el("div", { class: "stack" }, link({ rules: "" }, "← All rules"), card, decided.element), refresh: decided.refresh };
}

/**
 * @param {Me} me
 * @returns {View}
 */
export function rules(me) {
  /** @type {List<Suggestion>} */
  const suggested = new List({
    title: "Suggested rules",
    path: "/suggestions",
    empty: "Nothing to suggest. Once you have allowed some requests, the rules that would have saved them appear here.",
    draw: (suggestion) => drawSuggestion(suggestion, me),
  });
  /** @type {List<Rule>} */
  const saved = new List({
    title: "Saved rules",
    path: "/rules?limit=200",
    empty: "No rule is saved. “Allow always” saves one; rules in policy files are not listed here.",
    draw: (rule) => drawRule(rule, () => saved.items, me),
  });
  const element = el("div", { class: "stack wide" });
  /** @type {{element: HTMLElement, refresh: () => unknown}[]} */
  let shown = [];

  /** @param {URLSearchParams} fragment */
  function show(fragment) {
    const id = fragment.get("rule");
    shown = id ? [rulePage(id, me)] : [suggested, saved];
    fill(element, ...shown.map((part) => part.element));
    for (const part of shown) part.refresh();
  }

  return {
    element,
    show,
    changed({ topic, state }) {
      const isAnswer = topic === "request" && state !== "waiting";
      if (isAnswer || ["rule", "reset", "user"].includes(topic)) for (const part of shown) part.refresh();
    },
  };
}
