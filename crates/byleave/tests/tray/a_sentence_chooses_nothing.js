import assert from "node:assert/strict";
import { armed, onHost, openId, pressAtOnce, scenario, server, shows, state, until, visit } from "./rig.js";

await scenario(async () => {
  const { link } = await server();
  const [first, second] = [await onHost("touch", "first"), await onHost("touch", "second")];
  const page = await visit(link);
  await until(async () => (await page.title()) === "(2) byleave");
  await armed(page, "touch first");

  await pressAtOnce(page, "run jam from 1");
  assert.equal(await openId(page), first.request.id);
  assert.equal(await page.getByRole("dialog").count(), 0);

  // The first letter of a sentence is taken for a key. What it opened takes no answer, however long the pause.
  await armed(page, "touch first");
  await pressAtOnce(page, "no, run step ");
  await armed(page, "touch second");
  await page.keyboard.press("1");
  await shows(page, "Keys are off");
  await page.keyboard.press("Escape");
  await page.keyboard.press("k");

  // The request ends just before the key that would have opened the message's dialog.
  await armed(page, "touch first");
  first.child.kill("SIGKILL");
  await shows(page, /This request ended/);
  await page.keyboard.type("4no, run step 1 first");
  await shows(page, "Keys are off");
  assert.equal(await openId(page), first.request.id);
  assert.equal(await state(second.request), "waiting");

  await page.keyboard.press("Escape");
  await page.keyboard.press("n");
  await armed(page, "touch second");
  await page.keyboard.press("1");
  assert.equal((await second.done).status, 0);
});
