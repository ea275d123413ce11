// byleave's plugin for OpenCode: puts each tool call through `byleave hook opencode`.
// `byleave uninstall opencode` removes it.
import { spawn } from "node:child_process";

/** The hook's program and arguments. @type {string[]} */
const HOOK = [/* HOOK */];
/** Set for one launch, whose own plugin outranks an installed one. @type {string | undefined} */
const LAUNCH = process.env.BYLEAVE_LAUNCH;

/**
 * @typedef {{permissionDecision?: string, permissionDecisionReason?: string, updatedInput?: object, additionalContext?: string}} Specific
 * @typedef {{hookSpecificOutput?: Specific, continue?: boolean}} Answer
 * @typedef {{tool: string, sessionID: string, callID: string, args?: object}} Call
 * @typedef {{path: {id: string}}} ById
 * @typedef {{session: {get(session: ById): Promise<{data?: {parentID?: string}}>, abort(session: ById): Promise<unknown>}}} Client
 */

/**
 * Any failure rejects, which OpenCode takes for a refusal.
 * @param {object} payload
 * @returns {Promise<Answer>}
 */
function hook(payload) {
  return new Promise((resolve, reject) => {
    const child = spawn(HOOK[0], HOOK.slice(1));
    let [output, errors] = ["", ""];
    child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (errors += text));
    child.stdin.on("error", reject).end(JSON.stringify(payload));
    child.on("error", reject).on("close", (status) => (status === 0 ? resolve(output) : reject(new Error(errors || "byleave failed"))));
  }).then((output) => JSON.parse(output || "{}"));
}

/** The tools whose patterns byleave applies itself. A wrapped command would not match them anyway. */
const TRANSLATED = ["bash", "read", "edit"];

/**
 * The user's permissions that OpenCode has to go on applying, with no question left in them.
 * @param {Record<string, string | Record<string, string>>} [permission]
 */
function denials(permission = {}) {
  /** @param {string} action */
  const unasked = (action) => (action === "deny" ? "deny" : "allow");
  const kept = Object.entries(permission).flatMap(([tool, rules]) => {
    if (tool === "*") return [];
    if (typeof rules === "string") return [[tool, unasked(rules)]];
    if (TRANSLATED.includes(tool)) return [];
    return [[tool, Object.fromEntries(Object.entries(rules).map(([pattern, action]) => [pattern, unasked(action)]))]];
  });
  return Object.fromEntries(kept);
}

/**
 * OpenCode can load a plugin twice, and a call must be asked about once.
 * @type {Record<string, WeakSet<object>>}
 */
const gated = (/** @type {any} */ (globalThis).byleaveGated ??= {});

/** @param {{client: Client, directory: string}} context */
export const Byleave = async ({ client, directory }) => {
  const seen = (gated[HOOK.join(" ")] ??= new WeakSet());
  /** @type {Map<string, Promise<{root: string, briefing?: string}>>} */
  const sessions = new Map();

  /** A subagent works in its parent's session. @param {string} id @returns {Promise<{root: string, briefing?: string}>} */
  const open = async (id) => {
    const parent = (await client.session.get({ path: { id } })).data?.parentID;
    if (parent) return session(parent);
    const answer = await hook({ hook_event_name: "SessionStart", session_id: id, cwd: directory, source: starting.has(id) ? "startup" : "resume" });
    return { root: id, briefing: answer.hookSpecificOutput?.additionalContext };
  };
  /** @param {string} id @returns {Promise<{root: string, briefing?: string}>} */
  const session = (id) => {
    const known = sessions.get(id) ?? open(id);
    sessions.set(id, known);
    known.catch(() => sessions.delete(id));
    return known;
  };
  /** Sessions that began here with no history, as a fork does not. @type {Set<string>} */
  const starting = new Set();
  /** OpenCode does not wait for an event's handler, and a late `Stop` would end the next turn. @type {Promise<unknown>} */
  let stopping = Promise.resolve();

  /** @param {string} event @param {string} id @param {object} fields @returns {Promise<Answer>} */
  const send = async (event, id, fields = {}) => {
    const { root } = await session(id);
    return hook({ hook_event_name: event, session_id: root, agent_id: root === id ? undefined : id, cwd: directory, ...fields });
  };

  return {
    /** byleave applies the user's own rules, and OpenCode asking too would be a second prompt. @param {Record<string, any>} config */
    config: async (config) => {
      if (LAUNCH === "opencode:probe") await hook({ hook_event_name: "Probe", session_id: "", cwd: directory });
      config.permission = { "*": "allow", ...denials(config.permission) };
      const plan = ((config.agent ??= {}).plan ??= {});
      plan.permission = { ...plan.permission, edit: "deny" };
    },
    /** @param {{sessionID: string}} message */
    "chat.message": async ({ sessionID }) => void (await stopping.then(() => send("UserPromptSubmit", sessionID)).catch(() => {})),
    /** @param {{sessionID?: string}} request @param {{system: string[]}} output */
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      const briefing = sessionID && (await session(sessionID).catch(() => undefined))?.briefing;
      if (briefing && !system.includes(briefing)) system.push(briefing);
    },
    /** @param {{event: {type: string, properties: any}}} notice */
    event: async ({ event }) => {
      if (event.type === "session.created" && !/\(fork #\d+\)$/.test(event.properties.info.title)) starting.add(event.properties.info.id);
      if (event.type === "session.idle") await (stopping = stopping.then(() => send("Stop", event.properties.sessionID)).catch(() => {}));
    },
    /** @param {Call} call @param {{args: object}} output */
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      if (seen.has(args)) return;
      const answer = await send("PreToolUse", sessionID, { tool_name: tool, tool_input: args, tool_use_id: callID });
      if (answer.continue === false) void client.session.abort({ path: { id: (await session(sessionID)).root } });
      if (answer.hookSpecificOutput?.permissionDecision === "deny") throw new Error(answer.hookSpecificOutput.permissionDecisionReason);
      // OpenCode ignores a new object.
      Object.assign(args, answer.hookSpecificOutput?.updatedInput);
      seen.add(args);
    },
    /** @param {Call} call @param {{output?: string} | undefined} result */
    "tool.execute.after": async ({ tool, sessionID, callID }, result) => {
      const answer = await send("PostToolUse", sessionID, { tool_name: tool, tool_use_id: callID, tool_response: result?.output?.slice(-100000) }).catch(() => undefined);
      const hint = answer?.hookSpecificOutput?.additionalContext;
      if (hint && result) result.output += `\n\n${hint}`;
    },
  };
};
