import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { armed, asking, button, choice, scenario, server, shows, state, visit } from "./rig.js";

const [TERMS, LISTED, SHOWN] = [/\/terms$/, /\/requests\?limit/, /\/requests\/\w+$/];
/** @type {[RegExp, string | RegExp, string, string][]} Which reply, what is replaced by what, and what the page says. */
const ALTERATIONS = [
  [TERMS, '"precious"', '"harmless"', "content does not match its seal"],
  [TERMS, /}$/g, "} ", "content does not match its seal"],
  [LISTED, /"seal":"../g, '"seal":"zz', "content does not match its seal"],
  [LISTED, "touch precious", "touch harmless", "(summary)"],
  [SHOWN, "touch precious", "touch harmless", "(summary)"],
  [LISTED, '"confinement":"host"', '"confinement":"sandbox"', "(confinement)"],
  [LISTED, "shell command on the host", "shell command", "(title)"],
  [LISTED, '"text":"touch"', '"text":"ls"', "(effects)"],
  [LISTED, '"session":"', '"session":"x', "(session)"],
];

await scenario(async () => {
  const { link } = await server();
  const page = await visit(link, { intercepts: true });
  await shows(page, "Nothing waits for you");
  for (const [reply, from, to, complaint] of ALTERATIONS) {
    await page.route(reply, async (route) => {
      const response = await route.fetch();
      await route.fulfill({ response, body: (await response.text()).replaceAll(from, to) });
    });
    const { request, done } = await asking(["exec", "--host", "--", "touch", "precious"]);
    assert.equal(await armed(page, complaint), "345");
    assert.equal(await page.locator(".prompt .listing, .prompt .place").count(), 0);
    await page.keyboard.press("1");
    await page.keyboard.press("2");
    await choice(page, 3).click();
    assert.equal((await done).status, 126);
    assert.equal(await state(request), "rejected");
    await shows(page, "Nothing waits for you");
    await page.unrouteAll({ behavior: "wait" });
  }
  assert(!existsSync("precious"));

  await page.route(TERMS, (route) => route.abort(), { times: 1 });
  const { done } = await asking(["exec", "--host", "--", "touch", "precious"]);
  assert.equal(await armed(page, "could not be loaded"), "345");
  await button(page, "Check again").click();
  await armed(page, "Runs ON THE HOST");
  await choice(page, 1).click();
  assert.equal((await done).status, 0);
});
