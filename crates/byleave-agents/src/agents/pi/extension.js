// byleave's extension for Pi: puts each tool call through `byleave hook pi`.
// `byleave uninstall pi` removes it.
import { spawn } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** The hook's program and arguments. @type {string[]} */
const HOOK = [/* HOOK */];
/** An installed extension can be loaded beside a launch's. */
const IS_FOR_LAUNCH = HOOK.includes("--launch");

/**
 * @typedef {{permissionDecision?: string, permissionDecisionReason?: string, updatedInput?: object, additionalContext?: string}} Specific
 * @typedef {{hookSpecificOutput?: Specific, continue?: boolean, systemMessage?: string}} Answer
 * @typedef {{toolName: string, toolCallId: string, input: object}} Call
 * @typedef {object} Context
 * @property {string} cwd
 * @property {AbortSignal} [signal] Fires when the user interrupts the turn.
 * @property {() => void} abort Ends the turn.
 * @property {() => boolean} isProjectTrusted
 * @property {{notify(message: string, level: string): void}} ui
 * @property {{getSessionId(): string, getEntries(): {type: string}[]}} sessionManager
 * @typedef {(event: any, context: Context) => Promise<unknown>} Handler
 */

/**
 * The sessions of this process that a launch's extension gates, and that an installed one leaves alone.
 * @type {Set<string>}
 */
const sessionsOfLaunch = (/** @type {any} */ (globalThis).byleaveSessionsOfLaunch ??= new Set());

/**
 * Any failure rejects, and Pi blocks a call whose handler fails.
 * @param {object} payload
 * @param {AbortSignal} [signal] Ends the hook, which withdraws its request.
 * @returns {Promise<Answer>}
 */
function hook(payload, signal) {
  return new Promise((resolve, reject) => {
    const child = spawn(HOOK[0], HOOK.slice(1), { signal });
    let [output, errors] = ["", ""];
    child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (errors += text));
    child.stdin.on("error", reject).end(JSON.stringify(payload));
    child.on("error", reject).on("close", (status) => (status === 0 ? resolve(output) : reject(new Error(errors || "byleave failed"))));
  }).then((output) => JSON.parse(output || "{}"));
}

/**
 * @param {string} event
 * @param {Context} context
 * @param {object} fields
 * @param {AbortSignal} [signal]
 */
async function send(event, context, fields, signal) {
  const session = context.sessionManager.getSessionId();
  const answer = await hook({ hook_event_name: event, session_id: session, cwd: context.cwd, ...fields }, signal);
  if (answer.systemMessage) context.ui.notify(answer.systemMessage, "warning");
  return answer;
}

/**
 * For an event that needs no verdict, and whose loss must not disturb the session.
 * @param {string} event
 * @param {Context} context
 * @param {object} [fields]
 * @returns {Promise<Answer>}
 */
function report(event, context, fields = {}) {
  return send(event, context, fields).catch(() => ({}));
}

/** @param {Call} call */
function fieldsOf(call) {
  return { tool_name: call.toolName, tool_use_id: call.toolCallId, tool_input: call.input };
}

/** Keeps a later extension from changing a call that has been approved. @param {unknown} value */
function freeze(value) {
  if (typeof value !== "object" || value === null) return;
  for (const inner of Object.values(Object.freeze(value))) freeze(inner);
}

/** @param {Call} call @param {Context} context */
async function gate(call, context) {
  const answer = await send("PreToolUse", context, fieldsOf(call), context.signal);
  const verdict = answer.hookSpecificOutput;
  if (verdict?.permissionDecision !== "allow") {
    const stops = answer.continue === false;
    if (stops) context.abort();
    return { block: true, reason: verdict?.permissionDecisionReason ?? "byleave gave no verdict", terminate: stops };
  }
  freeze(Object.assign(call.input, verdict.updatedInput));
  return undefined;
}

/**
 * Starts the MCP servers from the launch's list, if it has one. Pi then leaves out its built-in extension for them.
 * @param {object} pi
 */
async function startListedServers(pi) {
  const file = new URL("mcp-servers.json", import.meta.url);
  if (!existsSync(file)) return;
  /** @type {{servers: {scope: string, source: string}[]}} */
  const listed = JSON.parse(readFileSync(file, "utf8"));
  /** @param {Context} context */
  function loadConfig(context) {
    const projectConfig = context.isProjectTrusted() ? join(context.cwd, ".pi/mcp.json") : undefined;
    const servers = listed.servers.filter((server) => server.scope === "global" || server.source === projectConfig);
    return { ...listed, servers, projectConfig, errors: [] };
  }
  // @ts-expect-error Pi provides its own package to extensions, and the type checker does not have it.
  const { createMcpExtension } = await import("@earendil-works/pi-coding-agent");
  await createMcpExtension({ loadConfig })(pi);
}

/** @param {{on(event: string, handler: Handler): void}} pi */
export default async function byleave(pi) {
  /** What the model is told about the sandbox. @type {string | undefined} */
  let briefing;

  /** @param {string} name @param {Handler} handler */
  function on(name, handler) {
    pi.on(name, async (event, context) => {
      const session = context.sessionManager.getSessionId();
      if (IS_FOR_LAUNCH) sessionsOfLaunch.add(session);
      else if (sessionsOfLaunch.has(session)) return undefined;
      return handler(event, context);
    });
  }

  on("session_start", async (_, context) => {
    // Pi gives "startup" as the reason also for a session that it has resumed or forked by a flag.
    const continues = context.sessionManager.getEntries().some((entry) => entry.type === "message");
    const answer = await report("SessionStart", context, { source: continues ? "resume" : "startup" });
    briefing = answer.hookSpecificOutput?.additionalContext;
  });
  on("before_agent_start", async (event, context) => {
    await report("UserPromptSubmit", context, { prompt: event.prompt });
    if (briefing) event.systemPromptOptions.sections.byleave = briefing;
  });
  on("tool_call", gate);
  on("tool_result", async (call, context) => void (await report("PostToolUse", context, fieldsOf(call))));
  on("agent_settled", async (_, context) => void (await report("Stop", context)));
  on("session_shutdown", async (event, context) => {
    if (event.reason !== "reload") await report("SessionEnd", context);
  });

  if (IS_FOR_LAUNCH) await startListedServers(pi);

  // This shows a launch that is being tried that the extension has loaded.
  if (process.env.BYLEAVE_PROOF) writeFileSync(process.env.BYLEAVE_PROOF, "");
}
