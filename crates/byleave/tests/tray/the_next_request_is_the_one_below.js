import assert from "node:assert/strict";
import { armed, choice, openId, scenario, server, shows, until, visit } from "./rig.js";

await scenario(async () => {
  const { link, api } = await server();
  const { id } = await api("/sessions", {});
  /** @type {string[]} */
  const ids = [];
  for (let step = 1; step <= 30; step++) {
    ids[step] = (await api(`/sessions/${id}/actions`, { tool: "shell", command: `step ${step} of 30` })).request;
  }
  const page = await visit(link);
  const waiting = page.getByRole("region", { name: "Waiting" });
  await waiting.getByText("step 20 of").click();
  for (let step = 20; step < 28; step++) {
    await armed(page, `step ${step} of`);
    await choice(page, step % 2 === 0 ? 1 : 3).click();
    const next = await until(async () => {
      const open = await openId(page);
      return open === ids[step] ? null : open;
    });
    assert.equal(ids.indexOf(next), step + 1);
  }
  const isInView = await waiting.locator("[aria-current=true]").evaluate((row) => {
    const [inner, outer] = [row.getBoundingClientRect(), row.closest("ul")?.getBoundingClientRect()];
    return outer && inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
  });
  assert(isInView);

  // Nothing is below the last, and only the person goes round to the first.
  await waiting.getByText("step 30 of").click();
  await armed(page, "step 30 of");
  await choice(page, 1).click();
  await shows(page, "21 requests wait");
  assert.equal(await openId(page), ids[30]);
  await page.keyboard.press("n");
  await armed(page, "step 1 of");
});
