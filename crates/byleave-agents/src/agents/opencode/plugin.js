// byleave's plugin for OpenCode 1 and 2: puts each tool call through `byleave hook opencode`.
// `byleave uninstall opencode` removes it. It is one file, because that is what OpenCode finds by itself.
import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";

/** The hook's program and arguments. @type {string[]} */
const HOOK = [/* HOOK */];
/** An installed plugin can be loaded beside a launch's. */
const IS_FOR_LAUNCH = HOOK.includes("--launch");
const MAX_OUTPUT = 100000;

/**
 * @typedef {{permissionDecision?: string, permissionDecisionReason?: string, updatedInput?: Record<string, any>, additionalContext?: string}} Specific
 * @typedef {{hookSpecificOutput?: Specific, continue?: boolean, systemMessage?: string}} Answer
 * @typedef {{root: string, briefing?: string}} Session A subagent works in the session of its root.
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

/** Shows a launch that is being tried that this plugin has loaded. @param {object} report */
function prove(report) {
  if (IS_FOR_LAUNCH && process.env.BYLEAVE_PROOF) writeFileSync(process.env.BYLEAVE_PROOF, JSON.stringify(report));
}

/**
 * The part that both versions share.
 * @param {object} host
 * @param {string} host.directory
 * @param {(id: string) => Promise<{parent?: string, isNew: boolean}>} host.describe
 * @param {(id: string) => Promise<unknown>} host.abort
 * @param {(message: string) => void} host.tell Shows the user a message.
 */
function connect({ directory, describe, abort, tell }) {
  /** @type {Map<string, Promise<Session>>} */
  const sessions = new Map();
  /** OpenCode does not wait for an event's handler, and a late `Stop` would end the next turn. @type {Promise<unknown>} */
  let stopping = Promise.resolve();

  /** @param {object} payload */
  async function ask(payload) {
    const answer = await hook({ cwd: directory, ...payload });
    if (answer.systemMessage) tell(answer.systemMessage);
    return answer;
  }

  /** @param {string} id @returns {Promise<Session>} */
  async function open(id) {
    const { parent, isNew } = await describe(id);
    if (parent) return session(parent);
    const answer = await ask({ hook_event_name: "SessionStart", session_id: id, source: isNew ? "startup" : "resume" });
    return { root: id, briefing: answer.hookSpecificOutput?.additionalContext };
  }

  /** @param {string} id @returns {Promise<Session>} */
  function session(id) {
    const known = sessions.get(id) ?? open(id);
    sessions.set(id, known);
    known.catch(() => sessions.delete(id));
    return known;
  }

  /** @param {string} event @param {string} id @param {object} fields */
  async function send(event, id, fields = {}) {
    const { root } = await session(id);
    return ask({ hook_event_name: event, session_id: root, agent_id: root === id ? undefined : id, ...fields });
  }

  return {
    /** @param {string} id */
    briefing: async (id) => (await session(id).catch(() => undefined))?.briefing,
    /** @param {string} id @param {string | undefined} prompt */
    beginTurn: async (id, prompt) => void (await stopping.then(() => send("UserPromptSubmit", id, { prompt })).catch(() => {})),
    /** @param {string} id */
    endTurn: async (id) => {
      if (sessions.has(id)) await (stopping = stopping.then(() => send("Stop", id)).catch(() => {}));
    },
    /**
     * Throws unless the call may run. Returns the fields of its input that have to change.
     * @param {string} id
     * @param {object} call
     */
    async before(id, call) {
      const answer = await send("PreToolUse", id, call);
      if (answer.continue === false) abort((await session(id)).root).catch(() => {});
      if (answer.hookSpecificOutput?.permissionDecision === "deny") throw new Error(answer.hookSpecificOutput.permissionDecisionReason);
      return answer.hookSpecificOutput?.updatedInput;
    },
    /**
     * Returns a hint for the model, if there is one.
     * @param {string} id
     * @param {object} call
     * @param {string} [output]
     */
    async after(id, call, output) {
      const answer = await send("PostToolUse", id, { ...call, tool_response: output?.slice(-MAX_OUTPUT).toWellFormed() }).catch(() => undefined);
      return answer?.hookSpecificOutput?.additionalContext;
    },
  };
}

// OpenCode 1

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
 * Takes each named agent's patterns for commands out of its settings, since no wrapper would match them.
 * @param {{agent?: Record<string, {permission?: Record<string, unknown>} | undefined>}} config
 * @returns {Record<string, object>} The patterns, by the agent's name.
 */
function takeCommandRules(config) {
  // The configurations of all directories share the objects of the global one, so only copies are changed.
  const agents = (config.agent = { ...config.agent });
  const taken = Object.entries(agents).flatMap(([name, agent]) => {
    const permission = agent?.permission;
    if (!(permission?.bash instanceof Object)) return [];
    agents[name] = { ...agent, permission: { ...permission, bash: "allow" } };
    // The last pattern that matches wins, so one for everything has to keep its place.
    return [[name, "*" in permission.bash ? permission.bash : { "*": permission["*"] ?? "allow", ...permission.bash }]];
  });
  return Object.fromEntries(taken);
}

/**
 * OpenCode can load a plugin twice. A call must be asked about once, and a configuration changed once.
 * @type {{gated: Record<string, WeakSet<object>>, permissions: WeakMap<object, {permission: unknown, commandRules: Record<string, object>}>}}
 */
const shared = (/** @type {any} */ (globalThis).byleave ??= { gated: {}, permissions: new WeakMap() });

/**
 * @typedef {{tool: string, sessionID: string, callID: string}} Call
 * @typedef {{path: {id: string}}} ById
 * @typedef {object} Client
 * @property {{get(session: ById): Promise<{data?: {parentID?: string}}>, abort(session: ById): Promise<unknown>}} session
 * @property {{showToast(toast: object): Promise<unknown>}} tui
 */

/** @param {{client: Client, directory: string}} context */
async function server({ client, directory }) {
  const gated = (shared.gated[HOOK.join(" ")] ??= new WeakSet());
  /** Sessions that began here with no history, as a fork does not. @type {Set<string>} */
  const starting = new Set();
  /** The command of each call whose input now holds a wrapper, until its result keeps that. @type {Map<string, string>} */
  const commands = new Map();
  /** The named agent that is at work in each session. @type {Map<string, string>} */
  const agents = new Map();
  /** @type {Record<string, object>} */
  let commandRules = {};
  /** What the hook is told with each call. */
  let plugin = {};
  const gate = connect({
    directory,
    describe: async (id) => ({ parent: (await client.session.get({ path: { id } })).data?.parentID, isNew: starting.has(id) }),
    abort: (id) => client.session.abort({ path: { id } }),
    tell: (message) => void client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {}),
  });

  return {
    /** byleave applies the user's own rules, and OpenCode asking too would be a second prompt. @param {Record<string, any>} config */
    config: async (config) => {
      const users = shared.permissions.get(config) ?? { permission: config.permission, commandRules: takeCommandRules(config) };
      shared.permissions.set(config, users);
      commandRules = users.commandRules;
      plugin = { permission: users.permission, shell: config.shell };
      prove({ ...plugin, commandRulesByAgent: commandRules });
      config.permission = { "*": "allow", ...denials(config.permission) };
      // That has lifted the limits of plan mode, so they are put back.
      const { plan } = config.agent;
      config.agent.plan = { ...plan, permission: { ...plan?.permission, edit: { "*": "deny", "*opencode/plans/*.md": "allow" } } };
    },
    /** @param {{sessionID: string}} message @param {{parts?: {text?: string, synthetic?: boolean}[]}} content */
    "chat.message": ({ sessionID }, { parts }) => gate.beginTurn(sessionID, parts?.find(({ text, synthetic }) => text && !synthetic)?.text),
    /** @param {{sessionID?: string}} request @param {{system: string[]}} output */
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      const briefing = sessionID && (await gate.briefing(sessionID));
      if (briefing && !system.includes(briefing)) system.push(briefing);
    },
    /** OpenCode stores the wrapper, and a model that read its own calls so would begin to write them so. @param {unknown} _ @param {{messages: {info: {role: string, sessionID: string, agent: string}, parts: any[]}[]}} history */
    "experimental.chat.messages.transform": async (_, { messages }) => {
      const prompt = messages.findLast(({ info }) => info.role === "user")?.info;
      if (prompt) agents.set(prompt.sessionID, prompt.agent);
      for (const part of messages.flatMap(({ parts }) => parts).filter(({ tool }) => tool === "bash")) {
        const command = part.state.metadata?.originalCommand ?? commands.get(`${part.sessionID} ${part.callID}`);
        if (command) part.state = { ...part.state, input: { ...part.state.input, command } };
      }
    },
    /** @param {{event: {type: string, properties: any}}} notice */
    event: async ({ event }) => {
      if (event.type === "session.created" && !/\(fork #\d+\)$/.test(event.properties.info.title)) starting.add(event.properties.info.id);
      if (event.type === "session.idle") await gate.endTurn(event.properties.sessionID);
    },
    /** @param {Call} call @param {{args: {command?: string}}} output */
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      if (gated.has(args)) return;
      const report = { ...plugin, commandRules: commandRules[agents.get(sessionID) ?? ""] };
      const changed = await gate.before(sessionID, { tool_name: tool, tool_input: args, tool_use_id: callID, plugin: report });
      if (changed?.command && args.command) commands.set(`${sessionID} ${callID}`, args.command);
      // OpenCode ignores a new object.
      Object.assign(args, changed);
      gated.add(args);
    },
    /** @param {Call} call @param {{output?: string, metadata?: Record<string, unknown>} | undefined} result */
    "tool.execute.after": async ({ tool, sessionID, callID }, result) => {
      const key = `${sessionID} ${callID}`;
      if (result?.metadata && commands.has(key)) result.metadata.originalCommand = commands.get(key);
      commands.delete(key);
      const hint = await gate.after(sessionID, { tool_name: tool, tool_use_id: callID }, result?.output);
      if (hint && result) result.output += `\n\n${hint}`;
    },
  };
}

// OpenCode 2

/**
 * @typedef {{tool: string, sessionID: string, agent: string, id: string, input: any}} ToolEvent
 * @typedef {{hook(name: string, handler: (event: any) => Promise<void>): Promise<unknown>}} Hooks
 * @typedef {object} Context
 * @property {{directory: string}} location
 * @property {Hooks} tool
 * @property {Hooks} shell
 * @property {Hooks} permission
 * @property {Hooks & {get(by: {sessionID: string}): Promise<any>, interrupt(by: {sessionID: string}): Promise<unknown>}} session
 * @property {{get(by: {agentID: string}): Promise<{data: {permissions: object[]}}>}} agent
 * @property {{subscribe(): AsyncIterable<{type: string, data: any}>}} event
 */

/**
 * A command keeps its text, and gets byleave as its shell. So OpenCode shows it as it is, and applies its own denials.
 * @param {Context} context
 */
async function setup(context) {
  // OpenCode 1 may call this too, with less.
  if (!context.shell?.hook) return;
  const gate = connect({
    directory: context.location.directory,
    describe: async (sessionID) => {
      const { parentID, fork, tokens } = await context.session.get({ sessionID });
      return { parent: parentID, isNew: !fork && !tokens?.output };
    },
    abort: (sessionID) => context.session.interrupt({ sessionID }),
    tell: (message) => console.error(message),
  });
  /** The calls that have begun and not ended. @type {Set<ToolEvent & {isGated: boolean, isTaken?: boolean, wrapper?: string}>} */
  const open = new Set();
  /** @param {{sessionID: string, id?: string}} wanted */
  const callsOf = ({ sessionID, id }) => [...open].filter((call) => call.sessionID === sessionID && call.id === id);

  /** @param {ToolEvent} call @param {string} [shell] */
  async function pass({ tool, sessionID, agent, id, input }, shell) {
    const { permissions } = (await context.agent.get({ agentID: agent })).data;
    return gate.before(sessionID, { tool_name: tool, tool_input: input, tool_use_id: id, plugin: { version: 2, permissions, shell } });
  }

  await context.tool.hook("execute.before", async (/** @type {ToolEvent} */ event) => {
    // Only the next hook is told a command's shell and directory.
    const isCommand = event.tool === "shell";
    if (!isCommand) {
      const changed = await pass(event);
      if (changed) event.input = { ...event.input, ...changed };
    }
    open.add({ ...event, isGated: !isCommand });
  });

  await context.shell.hook("create.before", async (event) => {
    const alike = [...open].filter((call) => call.tool === "shell" && call.input?.command === event.command);
    const call = alike.find(({ isTaken }) => !isTaken) ?? alike[0];
    // The user typed this one.
    if (!call) return;
    call.isTaken = true;
    const changed = await pass({ ...call, input: { ...call.input, workdir: event.cwd } }, event.shell).catch((error) => {
      open.delete(call);
      throw error;
    });
    [call.isGated, call.wrapper] = [true, changed?.command];
    if (changed) [event.shell, event.env.BYLEAVE_WRAPPER] = [HOOK[0], changed.command];
  });

  await context.permission.hook("evaluate", async (event) => {
    const calls = callsOf({ sessionID: event.sessionID, id: event.source?.id });
    const script = calls.find(({ tool }) => tool === "execute");
    try {
      if (calls.some(({ isGated }) => !isGated)) throw new Error("byleave: another plugin changed this command, so it was not gated");
      // A script's `fetch` is no tool call.
      for (const url of script && event.action === "webfetch" ? event.resources : []) {
        await pass({ .../** @type {ToolEvent} */ (script), tool: "webfetch", id: `${script?.id} ${url}`, input: { url } });
      }
      // byleave has asked whatever OpenCode would.
      if (calls.length > 0) event.effect = "allow";
    } catch (error) {
      [event.effect, event.message] = ["deny", error instanceof Error ? error.message : String(error)];
    }
  });

  await context.tool.hook("execute.after", async (event) => {
    const call = callsOf(event).find(({ tool }) => tool === event.tool);
    if (call) open.delete(call);
    const content = event.result?.content;
    const output = Array.isArray(content) ? content.map((part) => part.text ?? "").join("\n") : undefined;
    const input = { command: call?.wrapper, background: event.input?.background };
    const hint = await gate.after(event.sessionID, { tool_name: event.tool, tool_use_id: event.id, tool_input: input }, output);
    if (hint) event.result = { ...event.result, content: [...content, { type: "text", text: hint }] };
  });

  await context.session.hook("prompt", ({ sessionID, prompt }) => gate.beginTurn(sessionID, prompt?.text));
  await context.session.hook("context", async ({ sessionID, system }) => {
    const text = await gate.briefing(sessionID);
    if (text) system.push({ type: "text", text });
  });

  async function followTurns() {
    for await (const { type, data } of context.event.subscribe()) {
      if (!/^session\.execution\.(succeeded|failed|interrupted)$/.test(type)) continue;
      for (const call of open) if (call.sessionID === data.sessionID) open.delete(call);
      await gate.endTurn(data.sessionID);
    }
  }
  // If the events end, a turn still ends with the next prompt.
  followTurns().catch(() => {});
  prove({});
}

export default { id: IS_FOR_LAUNCH ? "byleave.launch" : "byleave", server, setup };
