import assert from "node:assert/strict";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { DOWNLOADS, armed, button, choice, list, scenario, server, shows, start, tab, until, visit } from "./rig.js";

await scenario(async () => {
  const { link, api } = await server();
  const page = await visit(link);
  const source = String.raw`printf '\033[31mbegun\033[0m \033[2J<b>é\n'
until [ -e go ]; do sleep 0.1; done
seq 100000
sleep 600`;
  const job = await api("/jobs", { language: "shell", source, capabilities: { workspace: "read" } });
  await armed(page, "seq 100000");
  await shows(page, "May read");
  await choice(page, 1).click();
  await tab(page, "Jobs");
  const output = page.getByRole("log");
  await shows(output, String.raw`begun \u{1b}[2J<b>é`);
  assert.equal(await output.locator(".red").textContent(), "begun");
  await shows(page, "Download the output");
  await page.reload();
  await shows(page.getByRole("article"), `request ${job.request}`);
  writeFileSync("go", "");
  await shows(output, /99999\s100000/);
  assert(await output.evaluate((log) => log.scrollTop > 0));

  await button(page, /Earlier output is not shown/).click();
  const numbers = Array.from({ length: 100_000 }, (_, index) => `${index + 1}\n`).join("");
  const isWhole = (/** @type {string} */ file) => readFileSync(`${DOWNLOADS}/${file}`, "utf8") === `\x1b[31mbegun\x1b[0m \x1b[2J<b>é\n${numbers}`;
  await until(() => readdirSync(DOWNLOADS).filter((file) => !/\.(part|crdownload)$/.test(file)).some(isWhole));

  const dialog = page.getByRole("dialog");
  await page.keyboard.press("x");
  await button(dialog, "Cancel job").click();
  await shows(page.getByRole("article"), /^cancelled$/);
  assert.equal((await api(`/jobs/${job.id}`)).state, "cancelled");

  const { done } = start(["exec", "--", "sleep", "601"]);
  await page.getByRole("region", { name: "Queued and running" }).getByText("sleep 601").click();
  await shows(page.getByRole("article"), "sleep 601");
  await button(page, "Cancel job").click();
  await button(dialog, "Cancel job").click();
  assert.notEqual((await done).status, 0);
  await until(async () => (await list("jobs")).every(({ state }) => state === "cancelled"));
  await tab(page, "History");
  await shows(page.getByRole("listitem").filter({ hasText: "sleep 601" }), "exit status 137");
});
