// tests/it/tray.rs has scripted the model, and checks what it has heard.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { armed, button, choice, scenario, server, shows, start, tab, visit } from "./rig.js";

await scenario(async () => {
  const page = await visit((await server()).link);
  const agent = start(["run", "--", "claude", "-p", "Set the project up. SCRIPT:main"]);
  await armed(page, "cat .env");
  await shows(page.locator(".prompt"), "Set the project up.");
  await choice(page, 4).click();
  await page.keyboard.type("Use the example file.");
  await page.keyboard.press("Enter");
  await armed(page, "use flake");
  await choice(page, 1).click();
  await armed(page, "Runs ON THE HOST");
  await choice(page, 1).click();
  const { status, err } = await agent.done;
  assert.equal(status, 0, err);
  assert.deepEqual([readFileSync(".envrc", "utf8"), readFileSync("../from-host", "utf8")], ["use flake\n", ""]);

  await tab(page, "Sessions");
  await page.getByRole("link", { name: /Set the project up/ }).click();
  await shows(page, "3 actions, 3 approval prompts, 1 refused");
  await button(page, "Changes").click();
  await shows(page.getByRole("dialog"), "+use flake");
});
