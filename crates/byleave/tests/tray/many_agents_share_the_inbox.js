import assert from "node:assert/strict";
import { Agent } from "./day.js";
import { armed, button, choice, inspect, openId, scenario, server, shows, state, tab, until, visit } from "./rig.js";

await scenario(async () => {
  const { link } = await server();
  const agents = [new Agent("shop", "one"), new Agent("blog", "two"), new Agent("shop", "three")];
  const prompts = ["Fix the cart total", "Update the dependencies and fix what breaks", "Write the release notes"];
  for (const [index, agent] of agents.entries()) await agent.prompt(prompts[index]);
  const fetch = { url: "https://registry.example.com/vite", prompt: "Version?" };
  /** @type {{request: {id: string}}[]} */
  const asked = [];
  for (const agent of agents) asked.push(await agent.ask("WebFetch", fetch));
  const subagent = { agent_id: "a1", agent_type: "Explore" };
  asked.push(await agents[0].ask("Bash", { command: "byleave exec --host -- docker compose up -d" }, subagent));
  asked.push(await agents[1].ask("Write", { file_path: ".envrc", content: "use node 22\nlayout node\n" }));
  const ids = asked.map(({ request }) => request.id);

  const page = await visit(link, { reducedMotion: "reduce" });
  const [waiting, dialog] = [page.getByRole("region", { name: "Waiting" }), page.getByRole("dialog")];
  const listed = () => waiting.locator("[data-id]").evaluateAll((rows) => rows.map((row) => row.getAttribute("data-id")));
  await armed(page, "Fix the cart total");
  for (const [index, text] of [...prompts, "subagent Explore"].entries()) await shows(waiting.locator(`[data-id="${ids[index]}"]`), text);
  await inspect(page, "inbox");

  // Neither changes the open request, and the next one is the one below it on screen.
  await page.getByLabel("Group the requests").selectOption("project");
  assert.deepEqual(await listed(), [1, 4, 0, 2, 3].map((index) => ids[index]));
  await inspect(page, "inbox-grouped");
  await page.getByLabel("Filter the requests").fill("SHOP registry");
  assert.deepEqual([await listed(), await openId(page)], [[ids[0], ids[2]], ids[0]]);
  await choice(page, 2).click();
  await shows(dialog, "Waiting requests that the rule covers are allowed");
  await dialog.getByLabel("This session").check();
  await button(dialog, "Save and allow").click();
  await armed(page, "Write the release notes");
  const [notice, pane] = [await page.locator("#notice .good").boundingBox(), await page.locator(".pane").boundingBox()];
  assert(notice && pane && notice.x + notice.width <= pane.x);
  await inspect(page, "inbox-answered");
  await choice(page, 2).click();
  await dialog.getByLabel("This session").check();
  await button(dialog, "Save and allow").click();
  await shows(waiting, "The filter hides all that wait");

  // A digit in the filter answers nothing.
  await page.keyboard.press("/");
  await page.keyboard.type("1");
  await page.keyboard.press("Backspace");
  await page.keyboard.type("envrc");
  await page.keyboard.press("Enter");
  await armed(page, "use node 22");
  assert.deepEqual(await Promise.all([1, 3, 4].map((index) => state(asked[index].request))), ["waiting", "waiting", "waiting"]);

  await page.keyboard.press("f");
  await page.keyboard.press("/");
  await page.keyboard.type("node");
  await page.keyboard.press("Enter");
  await shows(dialog, "Found in line 1");
  await page.keyboard.press("n");
  await shows(dialog, "Found in line 2");
  await page.goBack();
  await dialog.waitFor({ state: "hidden" });

  await choice(page, 4).click();
  await shows(dialog, ".envrc");
  await page.keyboard.type("Not now");
  await page.keyboard.press("Escape");
  await choice(page, 4).click();
  assert.equal(await dialog.getByRole("textbox").inputValue(), "Not now");
  await button(dialog, "Reject").click();
  await shows(page.getByRole("article"), "was already rejected");
  await shows(page.getByRole("article"), "layout node");
  const settled = page.getByRole("region", { name: "Recently settled" }).locator("[data-id]");
  await until(async () => (await settled.first().getAttribute("data-id")) === ids[4]);

  await tab(page, "Rules");
  const rules = page.getByRole("region", { name: "Saved rules" });
  await button(rules.getByRole("listitem").filter({ hasText: prompts[0] }), /^Revoke/).click();
  await shows(dialog.locator(".alert"), prompts[2]);
});
