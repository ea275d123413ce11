// The real program and a real browser, in the home and the project that tests/it/tray.rs has made.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import axe from "axe-core";
import { chromium, firefox } from "playwright-core";

/** @import { Browser, BrowserContextOptions, Locator, Page } from "playwright-core" */

/** It only ends a test that would hang. */
const PATIENCE_MS = 30_000;
/** Playwright does not hear of every download in Firefox, so tests look here. */
export const DOWNLOADS = `${process.env.HOME}/Downloads`;
const { BYLEAVE_TEST_PROGRAM: program = "", BYLEAVE_TEST_BROWSER: executablePath = "" } = process.env;
export const isFirefox = executablePath.includes("firefox");
/** @type {import("node:child_process").ChildProcess[]} */
const children = [];
/** @type {string[]} Exceptions and breaches of the content security policy, in any page. */
const faults = [];
/** @type {Browser} */
let browser;

/** @param {() => Promise<void>} body */
export async function scenario(body) {
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  // This channel drives a stock Firefox, through WebDriver BiDi.
  browser = isFirefox
    ? await firefox.launch({ executablePath, downloadsPath: DOWNLOADS, channel: "moz-firefox", firefoxUserPrefs: { "ui.prefersReducedMotion": 1 } })
    : await chromium.launch({ executablePath, downloadsPath: DOWNLOADS, args });
  try {
    await body();
    assert.deepEqual(faults, []);
    console.log("reached the end");
  } catch (error) {
    console.error(faults);
    for (const page of browser.contexts().flatMap((context) => context.pages())) {
      console.error(`--- ${page.url()}\n${(await page.locator("body").innerText()).slice(0, 3000)}`);
    }
    throw error;
  } finally {
    await browser.close();
    for (const child of children) child.kill("SIGKILL");
  }
}

/**
 * @template T
 * @param {() => T | Promise<T>} condition
 * @returns {Promise<NonNullable<T>>}
 */
export async function until(condition) {
  for (const start = Date.now(); ; await sleep(25)) {
    const value = await condition();
    if (value) return value;
    assert(Date.now() - start < PATIENCE_MS, `gave up waiting for ${condition}`);
  }
}

/**
 * Starts byleave.
 * @param {string[]} args
 * @param {string} [input]
 * @param {string[]} [wrapper] A command that is given byleave's path and arguments.
 */
export function start(args, input, wrapper = []) {
  const [first, ...rest] = [...wrapper, program, ...args];
  const child = spawn(first, rest);
  children.push(child);
  child.stdin.end(input);
  const printed = { out: "", err: "" };
  child.stdout.on("data", (text) => (printed.out += text));
  child.stderr.on("data", (text) => (printed.err += text));
  return { child, printed, done: once(child, "close").then(([status]) => ({ status, ...printed })) };
}

/** @param {string[]} args */
export async function run(...args) {
  const { status, out, err } = await start(args).done;
  assert.equal(status, 0, err);
  return out.trim();
}

/**
 * @param {string} what
 * @returns {Promise<any[]>}
 */
export const list = async (what) => JSON.parse(await run(...what.split(" "), "--json"));

/**
 * Starts byleave, and waits for the request that it raises.
 * @param {string[]} args
 * @param {string} [input]
 */
export async function asking(args, input) {
  const before = new Set((await list("pending")).map(({ id }) => id));
  const started = start(args, input);
  return { ...started, request: await until(async () => (await list("pending")).find(({ id }) => !before.has(id))) };
}

/** @param {string[]} words A command that waits in the sandbox. */
export const exec = (...words) => asking(["exec", "--mode", "ask", "--", ...words]);

/** @param {string[]} words A command that waits to run on the host. */
export const onHost = (...words) => asking(["exec", "--host", "--", ...words]);

/**
 * A tool call, as Claude Code's hook gets it.
 * @param {string} tool_name
 * @param {object} tool_input
 */
export function hook(tool_name, tool_input) {
  const call = { hook_event_name: "PreToolUse", session_id: "orders", prompt_id: "t", cwd: process.cwd() };
  return asking(["hook", "claude"], JSON.stringify({ ...call, tool_use_id: `c${children.length}`, tool_name, tool_input }));
}

/** @param {{id: string}} request */
export const state = async ({ id }) => JSON.parse(await run("show", id, "--json")).state;

/**
 * @param {"web" | "serve"} command
 * @param {string[]} flags
 */
export async function server(command = "web", listen = "127.0.0.1:0", ...flags) {
  const started = start([command, "--listen", listen, ...flags]);
  const link = await until(() => /^(.*)\n/.exec(started.printed.out)?.[1]);
  const [url, token] = link.split("#token=");
  /**
   * @param {string} path
   * @param {object | string} [body] Makes it a POST.
   * @returns {Promise<any>}
   */
  async function api(path, body, bearer = token) {
    const text = typeof body === "string" ? body : JSON.stringify(body);
    const headers = { authorization: `Bearer ${bearer}` };
    const reply = await fetch(`${url}api/v1${path}`, { method: body ? "POST" : "GET", body: text, headers });
    assert(reply.ok, `${path}: ${await reply.clone().text()}`);
    return reply.json();
  }
  return { ...started, link, url, token, api };
}

/**
 * Opens an address in a browser profile of its own.
 * @param {string} address
 * @param {BrowserContextOptions & {width?: number, intercepts?: boolean}} [options] `intercepts` is for a page that
 *   will get a route.
 */
export async function visit(address, { width = 1280, intercepts = false, ...options } = {}) {
  const context = await browser.newContext({ viewport: { width, height: 720 }, locale: "en-GB", ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  context.on("weberror", (error) => faults.push(String(error.error().stack)));
  context.on("console", (said) => /Content Security|Trusted|TypeError: (?!Failed to fetch|network)/.test(said.text()) && faults.push(said.text()));
  // Chromium turns interception on and off in its own time, and a request can slip by meanwhile. This keeps it on.
  if (intercepts) await context.route(() => false, (route) => route.continue());
  const page = await context.newPage();
  await page.goto(address);
  return page;
}

/** @type {(page: Page | Locator, name: string | RegExp) => Locator} */
export const button = (page, name) => page.getByRole("button", { name, exact: true });

/** @type {(page: Page, number: number) => Locator} */
export const choice = (page, number) => button(page.getByRole("group", { name: "Answer" }), new RegExp(`^${number} `));

/** @type {(page: Page, name: string) => Promise<void>} */
export const tab = (page, name) => page.getByRole("navigation").getByRole("link", { name }).click();

/** @type {(where: Page | Locator, text: string | RegExp) => Promise<void>} */
export const shows = (where, text) => where.getByText(text).filter({ visible: true }).first().waitFor();

/**
 * Waits until the request with this text takes input, and returns the numbers of the choices that are enabled.
 * @param {Page} page
 * @param {string} text
 */
export async function armed(page, text) {
  await shows(page.locator(".prompt"), text);
  // The title comes before the content, and until then only Reject works.
  await page.getByText("Loading the content").waitFor({ state: "hidden" });
  return until(() =>
    page.locator(".choices button:enabled").evaluateAll((all) => all.map((choice) => choice.textContent?.[0]).join("")),
  );
}

/**
 * Presses keys within one task, so that a slow machine puts no pause between them.
 * @param {Page} page
 * @param {Iterable<string>} keys
 */
export function pressAtOnce(page, keys) {
  return page.evaluate((keys) => {
    for (const key of keys) document.activeElement?.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true }));
  }, [...keys]);
}

/**
 * The id of the open request, which the address holds.
 * @param {Page} page
 */
export const openId = (page) => page.evaluate(() => new URLSearchParams(location.hash.slice(1)).get("request"));

/** @param {Page} page */
export async function assertFits(page) {
  const beyond = await page.evaluate(() =>
    [...document.querySelectorAll("html, dialog, .card, .listing, .line, button")]
      .filter((element) => element.scrollWidth > element.clientWidth + 1)
      .map((element) => element.outerHTML.slice(0, 100)),
  );
  assert.deepEqual(beyond, []);
}

/**
 * Checks a screen wide and narrow, light and dark. `scripts/pictures` has them saved.
 * @param {Page} page
 * @param {string} name
 */
export async function inspect(page, name) {
  await page.evaluate(axe.source);
  // Firefox cannot be told to change its theme, so the colours are checked in Chromium.
  const themes = /** @type {("dark" | "light")[]} */ (isFirefox ? ["light"] : ["dark", "light"]);
  for (const [width, height] of [[320, 640], [1280, 720]]) {
    await page.setViewportSize({ width, height });
    await assertFits(page);
    for (const colorScheme of themes) {
      if (!isFirefox) await page.emulateMedia({ colorScheme });
      const { violations } = /** @type {axe.AxeResults} */ (await page.evaluate("axe.run({ resultTypes: ['violations'] })"));
      const found = violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
      assert.deepEqual(found, [], `${name}, ${width} px, ${colorScheme}`);
      if (!process.env.BYLEAVE_PICTURES) continue;
      const fullPage = width === 320 && (await page.getByRole("dialog").count()) === 0;
      await page.screenshot({ path: `${process.env.BYLEAVE_PICTURES}/${isFirefox ? "firefox" : "tray"}-${name}-${width}-${colorScheme}.png`, fullPage, caret: "initial" });
    }
  }
}
