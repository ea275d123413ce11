import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { button, inspect, list, scenario, server, shows, start, tab, until, visit } from "./rig.js";

/** @param {string} address */
const answers = (address) => fetch(address, { headers: { connection: "close" } }).then(({ ok }) => ok, () => false);

await scenario(async () => {
  const { link } = await server();
  const page = await visit(link);
  const job = page.getByRole("article");
  await tab(page, "Jobs");

  // The job is first seen in the foreground, and becomes a service while it is open.
  writeFileSync("hello.txt", "hello from the sandbox");
  const line = "python3 -u -m http.server 8000 & until [ -e go ]; do sleep 0.1; done";
  const { done } = start(["exec", "--session", "s", "--", "sh", "-c", line]);
  await shows(job, "Not open");
  await shows(job, "Its output goes to whoever started it");
  writeFileSync("go", "");
  assert.equal((await done).status, 0);
  await shows(job, /^Service /);
  await shows(page.getByRole("region", { name: "Queued and running" }), "port 8000");
  assert(!(await answers("http://localhost:8000")));

  await button(job, "Open port 8000").click();
  const opening = page.context().waitForEvent("page");
  await job.getByRole("link", { name: "http://localhost:8000" }).click();
  const served = await opening;
  await served.getByRole("link", { name: "hello.txt" }).click();
  await shows(served, "hello from the sandbox");
  assert.equal(await served.evaluate("opener"), null);
  await served.close();
  await shows(job.getByRole("log"), "GET /hello.txt");
  await inspect(page, "service");

  await button(job, "Close port 8000").press("Enter");
  await shows(job, "Not open");
  assert(!(await answers("http://localhost:8000")));
  // The focus has stayed on the port's button.
  await page.keyboard.press("Enter");
  await until(() => answers("http://localhost:8000"));

  await button(job, "Cancel job").click();
  await button(page.getByRole("dialog"), "Cancel job").click();
  await shows(job, /^cancelled$/);
  await job.getByText("Port 8000").waitFor({ state: "hidden" });
  await shows(job.getByRole("log"), "GET /hello.txt");
  assert(!(await answers("http://localhost:8000")));
  assert.deepEqual((await list("jobs")).map(({ state }) => state), ["cancelled"]);
});
