import assert from "node:assert/strict";
import { armed, button, onHost, openId, run, scenario, server, shows, state, visit } from "./rig.js";

await scenario(async () => {
  const { link, url } = await server();
  const other = await onHost("touch", "other");
  const page = await visit(link, { intercepts: true });
  const dialog = page.getByRole("dialog");
  await armed(page, "touch other");

  /** @param {string} keys They open a dialog, whose request is then ended. */
  async function openDoomed(keys) {
    const doomed = await onHost("touch", "doomed");
    await page.goto(`${url}#request=${doomed.request.id}`);
    await armed(page, "touch doomed");
    await page.keyboard.type(keys);
    return doomed;
  }

  for (const keys of ["4", "2e", "f/"]) {
    const doomed = await openDoomed(keys);
    await dialog.getByRole("textbox").fill("run ");
    doomed.child.kill("SIGKILL");
    await shows(dialog, /This request ended/);
    await page.keyboard.type("step n 1 first");
    await page.keyboard.press("Enter");
    assert.equal(await dialog.getByRole("textbox").inputValue(), "run step n 1 first");
    assert.equal(await dialog.locator(".primary:enabled, .danger:enabled").count(), 0);
    await page.keyboard.press("Escape");
    await shows(page.locator(".pane"), /This request ended/);
    assert.equal(await openId(page), doomed.request.id);
  }

  // The mode belongs to the session, so its dialog goes on working.
  const rejected = await openDoomed("m");
  await run("reject", rejected.request.id);
  await shows(dialog, /This request was already rejected/);
  assert(await button(dialog, "Change mode").isEnabled());
  await page.keyboard.press("Escape");

  // An answer that comes too late keeps its text too.
  const late = await openDoomed("4too slow");
  await page.route("**/answer", async (route) => {
    await run("reject", late.request.id);
    await route.continue();
  });
  await page.keyboard.press("Enter");
  await shows(dialog, /This request was already rejected/);
  assert.equal(await dialog.getByRole("textbox").inputValue(), "too slow");
  assert.equal(await state(other.request), "waiting");
});
