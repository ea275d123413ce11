import assert from "node:assert/strict";
import { armed, button, choice, run, scenario, server, shows, tab, until, visit } from "./rig.js";

await scenario(async () => {
  await run("users", "add", "lead", "--role", "admin");
  const token = (/** @type {string} */ role) => run("tokens", "add", "lead", "--role", role);
  const [agent, approver, admin] = [await token("agent"), await token("approver"), await token("admin")];
  const { url, api } = await server("serve");
  const open = (/** @type {string} */ name, /** @type {string} */ mode) => api("/sessions", { name, mode }, admin);
  const [one, two] = [await open("one", "ask"), await open("two", "read-only")];
  await api(`/sessions/${one.id}/actions`, { tool: "shell", command: "make one" }, agent);
  const { request } = await api(`/sessions/${two.id}/actions`, { tool: "shell", command: "make two" }, agent);

  const page = await visit(`${url}#request=${request}`);
  const dialog = page.getByRole("dialog");
  /** @param {string} secret */
  async function signIn(secret) {
    await page.getByLabel("Token").fill(secret);
    await button(page, "Sign in").click();
  }
  async function signOut() {
    await button(page, "Account").click();
    await button(page, "Sign out").click();
    await page.getByLabel("Token").waitFor();
    assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);
  }

  await signIn("byl_wröng→");
  await shows(page, "does not accept that token");
  await signIn(agent);
  await shows(page.locator(".prompt .listing"), "make two");
  await shows(page, "cannot answer requests");
  await page.keyboard.press("1");
  assert.equal(await page.locator(".choices :enabled").count(), 0);
  await signOut();

  await page.getByLabel("Stay signed in").check();
  await signIn(approver);
  await armed(page, "make two");
  await shows(page, "Mode: read-only");
  const another = await page.context().newPage();
  await another.goto(url);
  await armed(another, "make one");
  await shows(another, "Mode: ask");
  await page.keyboard.press("m");
  assert(await dialog.getByLabel("full-access").isDisabled());
  await page.keyboard.press("1");
  await page.keyboard.press("Enter");
  await shows(page, "Session two is in ask-always mode");
  await shows(page, "ended when the session's mode changed");
  await signOut();
  await another.getByLabel("Token").waitFor();

  await signIn(admin);
  await tab(page, "Sessions");
  await button(page, "Change mode of two").click();
  assert(await dialog.getByLabel("ask-always").isChecked());
  await dialog.getByLabel("full-access").check();
  await shows(dialog, "runs every command on the host");
  await button(dialog, "Change mode").click();
  assert.equal((await api(`/sessions/${two.id}`, undefined, admin)).mode, "ask-always");
  await dialog.getByLabel("I accept").check();
  await button(dialog, "Change mode").click();
  await shows(page, "Session two is in full-access mode");
  await page.reload();
  await shows(page.getByRole("listitem").filter({ hasText: "two" }), "full-access");
  assert.deepEqual((await api("/sessions", undefined, admin)).map((/** @type {any} */ { mode }) => mode), ["full-access", "ask"]);

  await button(page, "Next request").click();
  await armed(page, "make one");
  await choice(page, 1).click();
  await shows(page, "Allowed once");
  // An open page would notice by itself, and show the message only until it is reloaded.
  const address = page.url();
  await page.goto("about:blank");
  await run("users", "remove", "lead");
  await page.goto(address, { waitUntil: "commit" });
  await shows(page, "does not accept that token");
  await until(() => page.evaluate(() => sessionStorage.length === 0));
});
