import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { armed, choice, exec, run, scenario, server, shows, visit } from "./rig.js";

await scenario(async () => {
  const { link, url } = await server();
  const page = await visit(link, { intercepts: true });
  const late = await exec("touch", "late");
  await armed(page, "touch late");
  const other = await exec("touch", "other");
  await page.route("**/answer", async (route) => {
    await run("reject", late.request.id, "--message", "Not today.");
    await route.continue();
  }, { times: 1 });
  await choice(page, 1).click();
  await shows(page, /too late.*already rejected/);
  await shows(page, /This request was already rejected by \S+/);
  await shows(page, "Not today.");
  await shows(page, "1 request waits");
  assert.equal((await late.done).status, 126);
  assert(!existsSync("late"));

  // An answer that is lost is not shown as one that counted.
  await page.keyboard.press("n");
  await armed(page, "touch other");
  await page.route("**/answer", (route) => route.abort(), { times: 1 });
  await choice(page, 1).click();
  await shows(page, "Your answer is not confirmed");

  // An answer given elsewhere shows at once, in an open dialog too.
  await choice(page, 4).click();
  await run("allow", other.request.id, "--seal", other.request.seal);
  await shows(page.getByRole("dialog"), "This request was already allowed");
  await page.keyboard.press("Escape");

  const gone = await exec("touch", "gone");
  await shows(page, "1 request waits");
  await page.keyboard.press("n");
  await armed(page, "touch gone");
  gone.child.kill("SIGKILL");
  // The broker hears of that on two connections, in either order.
  await shows(page, /ended when its asker went away|ended with its turn/);

  // The links that a push carries.
  await exec("touch", "older");
  const pushed = await exec("touch", "pushed");
  await page.goto(`${url}#request=${pushed.request.id}`);
  await armed(page, "touch pushed");
  await page.goto(`${url}#request=${late.request.id}`);
  await page.reload();
  await shows(page, "This request was already rejected");
  await page.goto(`${url}#request=../me`);
  await shows(page, "There is no such request");
});
