import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { armed, assertFits, button, choice, exec, scenario, server, shows, until, visit } from "./rig.js";

await scenario(async () => {
  const { link, token } = await server();
  for (const width of [1280, 320]) {
    const page = await visit(link, { width, intercepts: true });
    await shows(page, "Nothing waits for you");
    assert(!page.url().includes(token));
    assert.deepEqual(await page.evaluate(() => [sessionStorage.length, localStorage.length]), [1, 0]);

    const allowed = await exec("touch", `yes-${width}`);
    assert.equal(await armed(page, `touch yes-${width}`), "12345");
    await shows(page, "Runs in the sandbox");
    await until(async () => (await page.title()) === "(1) byleave");
    await assertFits(page);

    // Until the reply is here, nothing says that the answer counted, although the command has run.
    await page.evaluate(() => {
      const real = fetch;
      const released = new Promise((resolve) => addEventListener("release", resolve, { once: true }));
      window.fetch = async (address, options) => {
        const reply = await real(address, options);
        if (String(address).endsWith("/answer")) await released;
        return reply;
      };
    });
    await choice(page, 1).click();
    assert.equal((await allowed.done).status, 0);
    assert(existsSync(`yes-${width}`));
    await shows(page, "Waiting for the server to confirm");
    assert.equal(await page.locator("#notice").innerText(), "");
    await page.evaluate(() => dispatchEvent(new Event("release")));
    await shows(page, `Allowed once: touch yes-${width}`);

    const rejected = await exec("touch", "no");
    await armed(page, "touch no");
    await choice(page, 3).click();
    assert.equal((await rejected.done).status, 126);
    await shows(page, "Rejected: touch no");

    const told = await exec("touch", "never");
    await armed(page, "touch never");
    await choice(page, 4).click();
    await page.getByLabel("Tell the agent").fill("Try 1 more test first.");
    await button(page.getByRole("dialog"), "Reject").click();
    assert.match((await told.done).err, /Their message: Try 1 more test first\./);
    assert(!existsSync("no") && !existsSync("never"));
    await until(async () => (await page.title()) === "byleave");
    await page.close();
  }
});
