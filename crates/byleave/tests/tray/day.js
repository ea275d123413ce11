// Plays a working day of three agents in two projects, through their hooks.

import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { asking, run, start } from "./rig.js";

let calls = 0;

/** One conversation of an agent whose hooks are as Claude Code's. */
export class Agent {
  /**
   * @param {string} project
   * @param {string} id
   */
  constructor(project, id) {
    this.cwd = resolve("..", project);
    this.fields = { session_id: id, cwd: this.cwd };
    mkdirSync(this.cwd, { recursive: true });
    execFileSync("git", ["init", "-q", "-b", "main"], { cwd: this.cwd });
  }

  /** @param {object} fields */
  #payload(fields) {
    return JSON.stringify({ ...this.fields, prompt_id: this.turn, ...fields });
  }

  /** @param {object} fields */
  async #hook(fields) {
    return JSON.parse((await start(["hook", "claude"], this.#payload(fields)).done).out || "{}");
  }

  /** @param {string} prompt */
  async prompt(prompt) {
    this.turn = `t${calls++}`;
    await this.#hook({ hook_event_name: "UserPromptSubmit", prompt });
  }

  stop() {
    return this.#hook({ hook_event_name: "Stop" });
  }

  /**
   * Makes a call that asks, and returns its request.
   * @param {string} tool_name
   * @param {object} tool_input
   * @param {object} [more]
   */
  ask(tool_name, tool_input, more) {
    const call = { hook_event_name: "PreToolUse", tool_use_id: `c${calls++}`, tool_name, tool_input, ...more };
    return asking(["hook", "claude"], this.#payload(call));
  }

  /**
   * Makes a call, and carries it out as the agent would if it is allowed.
   * @param {string} tool_name
   * @param {any} tool_input
   * @param {string[]} [answer] The command that answers it, if it asks.
   */
  async call(tool_name, tool_input, answer) {
    const call = { tool_use_id: `c${calls}`, tool_name, tool_input };
    let reply;
    if (answer) {
      const { request, done } = await this.ask(tool_name, tool_input);
      const [verb, ...flags] = answer;
      await run(verb, request.id, ...flags, ...(verb === "allow" ? ["--seal", request.seal] : []));
      reply = JSON.parse((await done).out);
    } else {
      calls++;
      reply = await this.#hook({ hook_event_name: "PreToolUse", ...call });
    }
    const { permissionDecision, updatedInput } = reply.hookSpecificOutput;
    if (permissionDecision !== "allow") return;
    if (tool_name === "Bash") {
      await start([], undefined, ["bash", "-c", `cd "$1" && ${updatedInput.command}`, "bash", this.cwd]).done;
    } else if (tool_name === "Write") {
      this.write(tool_input.file_path, tool_input.content);
    }
    await this.#hook({ hook_event_name: "PostToolUse", ...call });
  }

  /**
   * @param {string} path
   * @param {string} content
   */
  write(path, content) {
    mkdirSync(dirname(resolve(this.cwd, path)), { recursive: true });
    writeFileSync(resolve(this.cwd, path), content);
  }
}

export const CART = "export function total(items) {\n  let sum = 0;\n  for (const item of items) sum += item.price;\n  return sum;\n}\n";

export async function playDay() {
  const shop = new Agent("shop", "3f1c9a52-7be0-4c55-9d0e-5a1b2c3d4e5f");
  shop.write("src/cart.js", CART);
  shop.write(".env", "STRIPE_KEY=hunter2\n");
  await shop.prompt("The cart total ignores quantities.\nFix it, and add a test.");
  for (const name of ["cart", "cart.test", "checkout", "prices"]) await shop.call("Read", { file_path: `src/${name}.js` });
  await shop.call("Write", { file_path: "src/cart.js", content: CART.replace("item.price", "item.price * item.quantity") });
  await shop.call("Bash", { command: "echo 'test(\"total\")' > src/cart.test.js; exit 1", description: "Add a test" });
  await shop.call("Bash", { command: "cat .env", description: "Find the key" }, ["reject", "--message", "No.\nUse .env.example."]);
  await shop.stop();
  await shop.prompt("Check how Stripe rounds amounts, then deploy to staging.");
  for (const page of ["currencies", "rounding", "amounts"]) {
    await shop.call("WebFetch", { url: `https://docs.stripe.com/${page}`, prompt: "How are amounts rounded?" }, ["allow"]);
  }
  await shop.call("Bash", { command: "byleave exec --host -- uname -s", description: "Check the machine" }, ["allow"]);
  await shop.call("Write", { file_path: ".envrc", content: "export STAGE=staging\n" }, ["allow"]);
  await shop.stop();

  const blog = new Agent("blog", "8a7b6c5d-1e2f-4a3b-8c9d-0e1f2a3b4c5d");
  await blog.prompt("Update the dependencies and fix what breaks");
  await blog.call("WebFetch", { url: "https://vite.dev/guide/migration", prompt: "What changed?" }, ["allow", "--for", "always"]);
  for (let count = 0; count < 4; count++) await blog.call("WebFetch", { url: "https://vite.dev/config", prompt: "Options" });
  await blog.call("Bash", { command: "ls -a" });
  return { shop, blog };
}
