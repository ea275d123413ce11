// What follows from an action alone. This mirrors byleave-core's `action`, `effect` and `display::title`, and has to
// agree with them to the letter: a request whose title or summary differs from these cannot be allowed.

import { escape, osText, quote, shorten } from "./text.js";

/** @import { Action, Confinement, Effect } from "./types.js" */

/**
 * The part of the action that an effect stands for. Not escaped.
 * @param {Effect} effect
 * @returns {string}
 */
export function part(effect) {
  switch (effect.kind) {
    case "talk":
    case "search":
    case "tool":
      return effect.tool;
    case "read":
    case "write":
    case "socket":
    case "given_secret":
      return osText(effect.path);
    case "push":
      return `${effect.remote}:${effect.reference.replace(/^refs\/heads\/(?!refs\/)/, "")}`;
    case "api_call":
      return `${effect.method} ${effect.domain}${effect.port === 443 ? "" : `:${effect.port}`}${effect.path}`;
    case "command":
      return effect.words.map(({ text, kind }) => (kind === "literal" ? quote(text) : text)).join(" ");
    case "opaque":
      return effect.text;
    case "connect":
      return `${effect.domain}:${effect.port}`;
    case "server_need": {
      const definition = effect.projects_definition === null ? "" : `project-${effect.projects_definition}:`;
      return `byleave:server:${definition}${effect.server}:${effect.need}`;
    }
    case "submit":
      return "byleave:submit";
    case "question":
      return "";
    default:
      throw new Error("it has an effect that this page does not know");
  }
}

/**
 * @param {Action} action
 * @returns {Confinement | null}
 */
export function confinement({ effects, run }) {
  const commands = effects.filter((effect) => effect.kind === "command" || effect.kind === "opaque");
  if (commands.some((command) => command.host) || (run && !run.profile)) return "host";
  return run || commands.length > 0 ? "sandbox" : null;
}

/**
 * The command line, if there is one. Not escaped.
 * @param {Action} action
 */
export function line({ run, exhibits }) {
  if (!run) return exhibits.find((exhibit) => exhibit.kind === "command")?.text;
  const { program } = run;
  return program.line ?? program.source?.source ?? program.argv?.map((word) => quote(osText(word))).join(" ");
}

/** @param {Action} action */
export function summary(action) {
  const parts = () =>
    action.effects
      .map(part)
      .filter(Boolean)
      .filter((text, index, all) => text !== all[index - 1]);
  return shorten(line(action) ?? (parts().join(", ") || action.tool), 2000);
}

/**
 * For the most that a push does to any of its refs.
 * @param {Effect[]} effects
 */
function pushVerb(effects) {
  const changes = effects.map((effect) => effect.kind === "push" && effect.change);
  if (changes.includes("force")) return "Force-push to";
  return changes.includes("delete") ? "Delete from" : "Push to";
}

/** @param {Action} action */
export function title(action) {
  const language = action.run?.program.source?.language;
  if (language) return `Run submitted ${language} code`;
  const where = confinement(action);
  if (where && action.tool === "write_stdin") return "Type into a running command";
  if (where) return where === "host" ? "Run shell command on the host" : "Run shell command";

  const places = (/** @type {"read" | "write"} */ kind) =>
    new Set(action.effects.flatMap((effect) => (effect.kind === kind ? [effect.place] : [])));
  const [reads, writes] = [places("read"), places("write")];
  if (writes.has("outside") || writes.has("system")) return "Write outside the project";
  if (writes.has("protected")) return "Change a protected file";
  if (writes.size > 0 && reads.has("secret")) return "Change a secret";
  if (writes.has("unkept")) return "Make a change that cannot be undone";
  if (writes.size > 0) {
    return action.targets.every(({ content }) => (content ?? "absent") === "absent") ? "Create file" : "Change file";
  }
  if (reads.has("secret")) return "Read a secret";
  if (reads.has("outside")) return "Read outside the project";
  if (reads.size > 0) return "Read file";
  for (const effect of action.effects) {
    if (effect.kind === "connect") return escape(`Connect to ${effect.domain}`);
    if (effect.kind === "socket") return "Connect to a socket on the host";
    if (effect.kind === "push") return escape(`${pushVerb(action.effects)} ${effect.remote}`);
    if (effect.kind === "api_call") return escape(`Use ${effect.credential} to change something at ${effect.domain}`);
    if (effect.kind === "tool" || effect.kind === "talk") return escape(`Use tool ${effect.tool}`);
    if (effect.kind === "server_need") return escape(`Start the MCP server ${effect.server}`);
    if (effect.kind === "search") return "Search the web";
  }
  return "Answer the agent's question";
}
