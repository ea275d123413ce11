import assert from "node:assert/strict";
import { armed, button, choice, run, scenario, server, shows, tab, visit } from "./rig.js";

await scenario(async () => {
  const token = async (/** @type {string} */ name) => (await run("users", "add", name), run("tokens", "add", name));
  const [ann, bob] = [await token("ann"), await token("bob")];
  const { url, api } = await server("serve");
  const { id } = await api("/sessions", { name: "nightly build" }, ann);
  await api(`/sessions/${id}/actions`, { tool: "fetch", connects: ["example.com"] }, ann);
  const page = await visit(`${url}#token=${bob}`);
  await shows(page, "Nothing waits for you");

  await run("users", "give", "bob", "nightly build");
  await armed(page, "Connect to example.com");
  await choice(page, 2).click();
  const dialog = page.getByRole("dialog");
  assert(await dialog.getByLabel("This session").isChecked());
  assert(await dialog.getByRole("radio", { name: /^Always/ }).isDisabled());
  await button(dialog, "Back").click();
  await run("users", "take-back", "bob", "nightly build");
  await shows(page, "There is no such request");
  await shows(page, "Nothing waits.");

  await run("users", "give", "bob", id);
  await tab(page, "Sessions");
  await shows(page, "Given to bob");
  await run("users", "set", "bob", "--role", "agent");
  await shows(page, "No session is open");

  // Each tab has the token to itself, and signing out reaches both.
  const other = await page.context().newPage();
  await other.goto(`${url}#token=${bob}`);
  await button(other, "Account").click();
  await shows(other, "cannot answer requests");
  await button(other, "Sign out").click();
  await page.getByLabel("Token").waitFor();
});
