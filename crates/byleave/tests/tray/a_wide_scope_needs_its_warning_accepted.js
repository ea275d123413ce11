import assert from "node:assert/strict";
import { armed, button, onHost, scenario, server, shows, state, visit } from "./rig.js";

await scenario(async () => {
  const { link, api } = await server();
  const page = await visit(link);
  const dialog = page.getByRole("dialog");
  const [pattern, accept, save] = [dialog.getByRole("textbox"), dialog.getByLabel("I accept"), button(dialog, "Save and allow")];
  const { request, done } = await onHost("touch", "a");
  await armed(page, "touch a");
  await page.keyboard.type("2e");
  await pattern.fill("*");
  await save.click();
  await shows(dialog, /any command on the host, with your rights/);
  await pattern.press("Enter");
  await save.click();

  // What was accepted for one pattern does not count for another.
  await accept.check();
  await pattern.fill("t* *");
  await accept.waitFor({ state: "hidden" });
  await save.click();
  await shows(dialog, /`t\* \*` lets/);
  assert(!(await accept.isChecked()));
  assert.deepEqual([await state(request), await api("/rules")], ["waiting", []]);

  await accept.check();
  await save.click();
  assert.equal((await done).status, 0);
  assert.deepEqual((await api("/rules"))[0].scope.patterns, ["t* *"]);
});
