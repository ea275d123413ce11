import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { armed, choice, onHost, scenario, server, shows, visit } from "./rig.js";

await scenario(async () => {
  const { link } = await server();
  const page = await visit(link);
  const notices = page.locator("#notice");
  writeFileSync("deploy.sh", "touch shown\n");
  const [changed, next] = [await onHost("sh", "deploy.sh"), await onHost("touch", "next")];
  await armed(page, "touch shown");
  writeFileSync("deploy.sh", "touch swapped\n");
  await choice(page, 1).click();
  assert.equal((await changed.done).status, 126);
  const why = /Nothing ran: the content of \S*deploy\.sh changed/;
  await shows(notices.locator(".bad"), why);
  assert.equal(await notices.locator(".good").count(), 0);
  assert(!existsSync("shown") && !existsSync("swapped"));

  // The next answer's notice does not take its place.
  await armed(page, "touch next");
  await page.keyboard.press("1");
  assert.equal((await next.done).status, 0);
  await shows(notices.locator(".good"), /touch next.*It was started/);
  await shows(notices.locator(".bad"), why);

  await page.reload();
  await page.getByRole("region", { name: "Recently settled" }).getByText("not run").click();
  await shows(page.locator(".pane"), why);
});
