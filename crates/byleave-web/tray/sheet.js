// What is said about a request. This mirrors byleave-core's `display::Sheet`: it is drawn from the sealed terms.

import * as actions from "./action.js";
import { fields } from "./fields.js";
import { baseName, counted, escape, osText, shorten } from "./text.js";
import { provenance } from "./words.js";

/** @import { Action, Effect, OsText, Request, Terms } from "./types.js" */
/** @typedef {"heading" | "plain" | "command" | "added" | "removed" | "hunk"} Tone */
/** @typedef {{tone: Tone, text: string}} Line Its text is escaped. */
/** @typedef {ReturnType<typeof sheet>} Sheet */

/** @type {(left: OsText | null, right: OsText) => boolean} */
const same = (left, right) => JSON.stringify(left) === JSON.stringify(right);

/**
 * @param {Terms} terms
 * @param {Request["reasons"]} reasons
 */
export function sheet(terms, reasons) {
  const { action } = terms;
  const line = actions.line(action);
  /** @type {[label: string, value: string][]} */
  const facts = [];
  for (const path of action.run?.profile?.granted_write ?? []) facts.push(["May change", osText(path)]);
  for (const path of action.run?.profile?.granted_read ?? []) facts.push(["May read", osText(path)]);
  for (const path of action.run?.profile?.given_secrets ?? []) facts.push(["Gets", osText(path)]);
  /** @type {Record<string, string>} */
  const capabilities = { read: "May read", write: "May change", connect: "May reach" };
  if (action.described) facts.push(["Tool", action.tool]);
  for (const effect of action.described || action.run?.program.source ? action.effects : []) {
    if (effect.kind in capabilities) facts.push([capabilities[effect.kind], actions.part(effect)]);
  }
  const exposure = provenance(terms.provenance);
  if (exposure) facts.push(["Session", exposure]);

  /** @type {Map<string, string>} Each reason with its label. */
  const whys = new Map();
  /** @type {string[][]} The parts of the command that need the approval, each as its words. */
  const marked = [];
  for (const { effect: index, why } of reasons) {
    const effect = action.effects[index];
    if (!effect) continue;
    const part = effect.kind === "submit" || effect.kind === "server_need" ? "" : actions.part(effect);
    const isGeneral = terms.mode === "ask-always" && why.startsWith("ask-always");
    const saysNoMore = !part || part === line || action.effects.length === 1;
    const isDestructive = effect.kind === "push" && ["force", "delete"].includes(effect.change);
    whys.set(saysNoMore || isGeneral ? why : `${shorten(part, 200)}: ${why}`, isDestructive ? "Warning" : "Why");
    marked.push(...spellings(effect, action));
  }
  for (const [why, label] of whys) facts.push([label, why]);
  facts.push(["Directory", osText(action.cwd)]);
  if (action.intent !== null) facts.push(["Agent says", `“${action.intent}”`]);
  for (const fact of facts) fact[1] = escape(fact[1]);

  return {
    title: actions.title(action),
    confinement: actions.confinement(action),
    facts,
    marked,
    command: line === undefined ? [] : lines("command", line),
    content: content(action, line !== undefined),
  };
}

/**
 * The ways in which an effect may be written in the command.
 * @param {Effect} effect
 * @param {Action} action
 */
function spellings(effect, action) {
  if (effect.kind === "command") return [effect.words.map((word) => escape(word.text))];
  if (effect.kind === "opaque") return [[escape(effect.text)]];
  if (effect.kind !== "read" && effect.kind !== "write") return [];
  return action.targets
    .filter((target) => same(target.resolved, effect.path))
    .map((target) => [escape(baseName(osText(target.named)))]);
}

/**
 * @param {Tone | null} tone Null reads it from each line's marker, as in a diff.
 * @param {string} text
 * @returns {Line[]}
 */
export function lines(tone, text) {
  // To a shell, a tab and spaces can mean different things.
  const tab = tone === "command" || tone === "plain" ? "\t" : "    ";
  return (text.endsWith("\n") ? text.slice(0, -1) : text)
    .split("\n")
    .map((line) => ({ tone: tone ?? marker(line), text: escape(line.replaceAll("\t", tab)) }));
}

/**
 * @param {string} line
 * @returns {Tone}
 */
function marker(line) {
  if (line.startsWith("+")) return "added";
  if (line.startsWith("-")) return "removed";
  if (line.startsWith("@@")) return "hunk";
  return line.startsWith("***") ? "heading" : "plain";
}

/**
 * Everything but the command: files, changes, scripts and input.
 * @param {Action} action
 * @param {boolean} hasCommand
 */
function content({ effects, targets, exhibits, cwd, input }, hasCommand) {
  /** @type {Line[][]} */
  const parts = [];
  const heading = (/** @type {string} */ text) => parts.push([{ tone: "heading", text: escape(text) }]);
  for (const effect of hasCommand ? [] : effects) {
    if (effect.kind !== "read" && effect.kind !== "write") continue;
    if (exhibits.some(({ path }) => same(path, effect.path))) continue;
    heading(`${effect.kind === "read" ? "Read" : "Write"} ${osText(effect.path)}`);
  }
  for (const { named, resolved } of hasCommand ? [] : targets) {
    if (same(named, resolved) || same(named, cwd)) continue;
    parts.push(lines("plain", escape(`${osText(named)} leads to ${osText(resolved)}`)));
  }
  for (const { kind, path, text } of exhibits) {
    if (kind === "command") continue;
    const isNew = kind === "new_file" || kind === "replacement";
    const body = lines(kind === "diff" || kind === "patch" ? null : isNew ? "added" : "plain", text);
    const name = osText(path ?? "");
    const sized = `${name} (${counted(text ? body.length : 0, "line")}, ${counted(new Blob([text]).size, "byte")})`;
    /** @type {Record<string, string>} */
    const headings = {
      new_file: `New file ${sized}`,
      replacement: `Replace all of ${sized}`,
      diff: `Change ${name}`,
      input: "Input",
      script: `Script ${sized}`,
    };
    if (kind in headings) heading(headings[kind]);
    parts.push(body);
  }
  if (!hasCommand && exhibits.length === 0) {
    const named = fields(input);
    if (!named) parts.push(lines("plain", input));
    for (const [name, value] of named ?? []) {
      if (targets.some((target) => osText(target.named) === value)) continue;
      parts.push(lines("plain", `${escape(name)}: ${value}`));
    }
  }
  return parts.flat();
}
