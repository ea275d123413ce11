// Walks through the screens, wide and narrow, light and dark. `scripts/pictures` has them saved.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { armed, asking, button, choice, hook, inspect, scenario, server, shows, tab, until, visit } from "./rig.js";

await scenario(async () => {
  const { url, token, api } = await server();
  const page = await visit(url, { reducedMotion: "reduce" });
  const dialog = page.getByRole("dialog");
  const dismiss = () => page.getByRole("button", { name: "Dismiss" }).evaluateAll((all) => all.forEach((one) => /** @type {HTMLElement} */ (one).click()));
  await page.getByLabel("Token").fill(token);
  await inspect(page, "sign-in");
  await page.keyboard.press("Enter");
  await shows(page, "Nothing waits for you");
  await inspect(page, "empty");

  writeFileSync("deploy.sh", '#!/bin/sh\nrsync -a dist/ "$1:/srv/shop"\n', { mode: 0o755 });
  writeFileSync(".mcp.json", '{\n  "mcpServers": {\n    "db": {\n      "command": "db-mcp",\n      "args": ["--read-only"]\n    }\n  }\n}\n');
  await hook("WebFetch", { url: "https://docs.example.com/migrations", prompt: "How are columns renamed?" });
  await armed(page, "Connect to docs.example.com");
  await choice(page, 2).click();
  await button(dialog, "Save and allow").click();
  await shows(page, "Allowed, and saved");
  await hook("Bash", { command: "ls db && grep DATABASE_URL .env | cut -d= -f2", description: "Find out which database the migration will use" });
  await hook("Edit", { file_path: ".mcp.json", old_string: '["--read-only"]', new_string: '["--allow-writes"]' });
  await asking(["exec", "--session", "release", "--host", "--intent", "Deploy to staging", "--", "./deploy.sh", "staging"]);
  await armed(page, "reads a secret");
  assert.deepEqual(await page.locator(".prompt mark").allTextContents(), [".env"]);
  await shows(page, "has seen external content");
  await shows(page, "./deploy.sh staging");
  await dismiss();
  await inspect(page, "command");

  await choice(page, 2).click();
  await button(dialog, "Save and allow").click({ trial: true });
  await inspect(page, "scope");
  assert.equal(await dialog.evaluate((element) => getComputedStyle(element).animationName), "none");
  await page.keyboard.press("Escape");
  await page.keyboard.press("n");
  await armed(page, "--allow-writes");
  assert.deepEqual([await page.locator(".added").count(), await page.locator(".removed").count()], [1, 1]);
  await inspect(page, "diff");
  await page.keyboard.press("f");
  await inspect(page, "whole");
  await page.keyboard.press("Escape");
  await page.keyboard.press("n");
  await armed(page, "Runs ON THE HOST");
  await inspect(page, "host");
  await page.keyboard.press("m");
  await page.keyboard.press("5");
  await shows(dialog, "I accept");
  await inspect(page, "mode");
  await page.keyboard.press("Escape");
  await choice(page, 4).click();
  await page.keyboard.type("Run the tests first.");
  await inspect(page, "message");
  await page.keyboard.press("Enter");
  await page.getByRole("region", { name: "Recently settled" }).getByText("./deploy.sh").click();
  await shows(page, "This request was already rejected");
  await inspect(page, "outcome");

  const source = 'for table in orders items refunds; do\n  echo "checked $table"\ndone\nsleep 600';
  const { id, request } = await api("/jobs", { language: "shell", source });
  await api(`/requests/${request}/answer`, { decision: "allow", seal: (await api(`/requests/${request}`)).seal });
  await dismiss();
  for (const [name, text] of [["Jobs", "checked refunds"], ["Sessions", "release"], ["Rules", "docs.example.com"], ["History", "./deploy.sh"]]) {
    await tab(page, name);
    await shows(page, text);
    await inspect(page, name.toLowerCase());
  }
  // A running job would start a new broker after the test, to renew its lease.
  await api(`/jobs/${id}/cancel`, {});
  await until(async () => (await api(`/jobs/${id}`)).state === "cancelled");
});
