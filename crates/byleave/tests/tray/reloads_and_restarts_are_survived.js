import assert from "node:assert/strict";
import { armed, choice, exec, run, scenario, server, shows, until, visit } from "./rig.js";

await scenario(async () => {
  const before = await server();
  const page = await visit(before.link);
  const [first, second] = [await exec("touch", "first"), await exec("touch", "second")];
  await until(async () => (await page.title()) === "(2) byleave");
  await page.keyboard.press("n");
  await armed(page, "touch second");
  await choice(page, 2).click();
  await page.getByLabel("This turn").check();
  await page.reload();
  await armed(page, "touch second");
  await shows(page, "Mode: ask");
  assert.equal(await page.getByRole("dialog").count(), 0);
  await choice(page, 2).click();
  assert(!(await page.getByLabel("This turn").isChecked()));
  await page.keyboard.press("Escape");

  before.child.kill("SIGKILL");
  await shows(page, "Connection lost");
  await run("reject", first.request.id);
  const third = await exec("touch", "third");
  const resumed = page.waitForResponse(/\/events$/);
  const after = await server("web", new URL(before.url).host);
  assert.match((await (await resumed).request().allHeaders())["last-event-id"], /^\d+$/);
  await page.getByText("Connection lost").waitFor({ state: "hidden" });
  await shows(page.getByRole("region", { name: "Waiting" }), "touch third");
  await shows(page.getByRole("region", { name: "Recently settled" }), "touch first");
  await choice(page, 1).click();
  assert.equal((await second.done).status, 0);

  await armed(page, "touch third");
  await run("broker", "stop");
  assert.notEqual((await third.done).status, 0);
  await shows(page, /This request ended when/);

  // What was said about the server's silence goes when the server is back.
  const fourth = await exec("touch", "fourth");
  await shows(page, "1 request waits");
  await page.keyboard.press("n");
  await armed(page, "touch fourth");
  after.child.kill("SIGKILL");
  await after.done;
  await choice(page, 1).click();
  await shows(page, "The server did not answer");
  const again = await server("web", new URL(after.url).host);
  await shows(page, "The server is back, and your answer did not reach it");
  await choice(page, 3).click();
  assert.equal((await fourth.done).status, 126);

  // A long queue is read a page at a time.
  const { id } = await again.api("/sessions", {});
  for (let step = 0; step < 502; step++) await again.api(`/sessions/${id}/actions`, { tool: "shell", command: `step ${step}` });
  await until(async () => (await page.title()) === "(500+) byleave");
  const waiting = page.getByRole("region", { name: "Waiting" });
  assert.equal(await waiting.getByRole("listitem").count(), 500);
  await waiting.getByRole("button", { name: "Next page" }).click();
  await waiting.getByText("step 501").click();
  await armed(page, "step 501");
  assert.equal(await page.title(), "(500+) byleave");

  // More tabs than a browser has connections. Playwright keeps every tab visible, so they are told otherwise.
  await page.context().addInitScript(() => Object.defineProperty(document, "hidden", { value: true }));
  for (let tabs = 0; tabs < 7; tabs++) {
    const another = await page.context().newPage();
    const following = another.waitForResponse(/\/events$/);
    await another.goto(again.link);
    await following;
    await shows(another.locator(".prompt"), "step 0");
  }
});
