import assert from "node:assert/strict";
import { armed, onHost, openId, scenario, server, shows, state, until, visit } from "./rig.js";

await scenario(async () => {
  const { link } = await server();
  const [older, chosen] = [await onHost("touch", "older"), await onHost("touch", "chosen")];
  const page = await visit(link, { width: 360 });
  const waiting = page.getByRole("region", { name: "Waiting" });
  const listTop = () => waiting.evaluate((list) => list.getBoundingClientRect().top + scrollY);
  await waiting.getByText("touch chosen").click();
  await armed(page, "touch chosen");
  const before = await listTop();
  chosen.child.kill("SIGKILL");
  await shows(page, /This request ended/);

  const newer = await onHost("touch", "newer");
  await until(async () => (await page.title()) === "(2) byleave");
  await shows(waiting, "touch newer");
  assert.equal(await openId(page), chosen.request.id);
  await page.keyboard.press("1");
  await shows(page.locator(".pane"), /This request ended/);
  // On a phone the list is under the request. It must not move up to where the choices were.
  assert((await listTop()) >= before);

  await page.keyboard.press("n");
  await armed(page, "touch newer");
  assert.deepEqual([await state(older.request), await state(newer.request)], ["waiting", "waiting"]);
});
