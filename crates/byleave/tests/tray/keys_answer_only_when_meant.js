import assert from "node:assert/strict";
import { armed, exec, scenario, server, shows, state, tab, visit } from "./rig.js";

await scenario(async () => {
  const { link } = await server();
  const page = await visit(link);
  await shows(page, "Nothing waits for you");
  /** @type {string[]} */
  const answers = [];
  page.on("request", (request) => request.url().endsWith("/answer") && answers.push(request.postData() ?? ""));

  // A key and a click arrive at the very moment that each request's content does.
  await page.evaluate(() => {
    const seen = new WeakSet();
    new MutationObserver(() => {
      const content = document.querySelector(".prompt .listing");
      if (!content || seen.has(content)) return;
      seen.add(content);
      dispatchEvent(new KeyboardEvent("keydown", { key: "1" }));
      document.querySelector(".choices")?.querySelector("button")?.click();
      document.body.dataset.pressed = `${Number(document.body.dataset.pressed ?? 0) + 1}`;
    }).observe(document.body, { childList: true, subtree: true });
  });
  const [first, second, third] = [await exec("touch", "first"), await exec("touch", "second"), await exec("touch", "third")];
  await armed(page, "touch first");
  assert.equal(await page.locator("body").getAttribute("data-pressed"), "1");
  assert.equal(await page.locator(".choices :focus").count(), 0);
  await page.keyboard.press("Enter");
  await page.keyboard.press("Control+1");
  /** @type {(kind: string) => Promise<void>} Each is followed by a 1 within the same task. */
  const stray = async (kind) => {
    await page.evaluate((kind) => {
      if (kind === "paste") dispatchEvent(new ClipboardEvent("paste"));
      if (kind === "typing") dispatchEvent(new KeyboardEvent("keydown", { key: "v" }));
      dispatchEvent(new KeyboardEvent("keydown", { key: "1", repeat: kind === "held" }));
    }, kind);
    await armed(page, "touch first");
  };
  for (const kind of ["paste", "typing", "held"]) await stray(kind);

  // What was typed for one request is not there for the next.
  await page.keyboard.press("4");
  await page.keyboard.type("1 draft");
  await page.keyboard.press("Escape");
  await page.keyboard.press("n");
  await armed(page, "touch second");
  assert.deepEqual(answers, []);
  await page.keyboard.press("4");
  assert.equal(await page.getByLabel("Tell the agent").inputValue(), "");
  await page.keyboard.type("not 1");
  await page.keyboard.press("Enter");
  assert.match((await second.done).err, /Their message: not 1/);

  await armed(page, "touch third");
  await page.keyboard.press("ArrowLeft");
  await page.keyboard.press("Enter");
  assert.match((await third.done).err, /stopped the turn/);

  // Another view has the waiting requests above it, and takes no answer.
  await shows(page, "This request was already rejected");
  await tab(page, "History");
  await shows(page, "1 request waits");
  await page.keyboard.press("1");
  await page.keyboard.press("n");
  await armed(page, "touch first");
  assert.equal(await state(first.request), "waiting");
  await page.keyboard.press("1");
  assert.equal((await first.done).status, 0);
  assert.equal(answers.length, 3);
});
