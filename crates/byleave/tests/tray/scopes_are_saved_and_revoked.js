import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { armed, asking, button, choice, run, scenario, server, shows, state, tab, until, visit } from "./rig.js";

await scenario(async () => {
  const { link, api } = await server();
  const page = await visit(link);
  const touch = (/** @type {string} */ name) => ["exec", "--session", "work", "--mode", "ask", "--", "touch", name];
  const { request, done } = await asking(touch("a1"));
  await armed(page, "touch a1");
  await page.keyboard.press("2");
  const dialog = page.getByRole("dialog");
  await shows(dialog, `In ${process.cwd()}, also allow:`);
  await shows(dialog, "touch *");
  await page.keyboard.press("2");
  await page.keyboard.press("e");
  await dialog.getByRole("textbox").fill("ls *");
  await button(dialog, "Save and allow").click();
  await shows(dialog, "would not have allowed this request");
  assert.equal(await state(request), "waiting");

  await dialog.getByRole("textbox").fill("touch a*");
  await shows(dialog, "touch a*");
  await page.keyboard.press("Enter");
  await shows(page, "Allowed, and saved for this session");
  assert.equal((await done).status, 0);
  const [rule, ...others] = await api("/rules");
  assert.deepEqual([rule.scope.patterns, rule.for, others], [["touch a*"], "session", []]);
  await run(...touch("a2"));
  assert(existsSync("a2"));

  await tab(page, "Rules");
  await button(page, "Revoke touch a*").click();
  await button(dialog, "Revoke").click();
  await shows(page, "No rule is saved");
  await asking(touch("a3"));
  await button(page, "Next request").click();
  await armed(page, "touch a3");
  await choice(page, 3).click();

  await asking(["exec", "--mode", "ask", "--", "bash", "-c", '"$(cat README.md)"']);
  await until(async () => (await armed(page, "cat README.md")) === "1345");
});
