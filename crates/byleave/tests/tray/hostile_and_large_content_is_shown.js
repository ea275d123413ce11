import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { armed, assertFits, asking, button, choice, hook, run, scenario, server, shows, start, tab, visit } from "./rig.js";

const HOSTILE = '<img src=x onerror="alert(1)">\x1b[2J\r\u202e\u200b\u{e0041}\x9b';
const SPELLED = String.raw`<img src=x onerror="alert(1)">\u{1b}[2J\r\u{202e}\u{200b}\u{e0041}\u{9b}`;

await scenario(async () => {
  const { link, api } = await server();
  const page = await visit(link, { width: 320 });
  const [prompt, dialog] = [page.locator(".prompt"), page.getByRole("dialog")];
  async function assertHarmless() {
    assert.doesNotMatch((await page.locator("body").textContent()) ?? "", /[^\P{Cc}\n]|\p{Cf}/u);
    assert.equal(await page.locator("img[src=x]").count(), 0);
    await assertFits(page);
  }
  /**
   * Checks that the request can be allowed, and that the page says what `byleave show` says.
   * @param {string} id
   * @param {string} text
   */
  async function check(id, text) {
    assert.match(await armed(page, text), /^1/);
    await assertHarmless();
    const shown = await run("show", id);
    for (const line of await prompt.locator("h2, .line, dd").allTextContents()) assert(shown.includes(line), `${line}\n${shown}`);
    await choice(page, 3).click();
    await shows(page, "Nothing waits for you");
  }

  const { id } = await api("/sessions", { name: HOSTILE, mode: "ask-always" });
  const ask = async (/** @type {object | string} */ action) => (await api(`/sessions/${id}/actions`, action)).request;
  await check(await ask({ tool: "shell", command: `echo '${HOSTILE}' | tee a`, intent: HOSTILE }), `“${SPELLED}”`);
  await check(await ask({ tool: HOSTILE, input: { [HOSTILE]: HOSTILE } }), `Use tool ${SPELLED}`);
  await check(await ask({ tool: "edit", writes: [HOSTILE], diff: `@@\n-a\n+${HOSTILE}` }), `+${SPELLED}`);
  await check(await ask({ tool: "t", reads: [".env"] }), "Read a secret");
  await check(await ask({ tool: "t", reads: ["/a", "/a", "b"] }), "Read outside the project");
  await check(await ask({ tool: "t", writes: [".git/hooks/x"] }), "Change a protected file");
  await check(await ask({ tool: "t", writes: [".env"] }), "Change a secret");
  await check(await ask({ tool: "t", connects: ["example.com"] }), "Connect to example.com");
  await check((await hook("Write", { file_path: "../notes/new.md", content: "é\tb\n\n" })).request.id, "New file");
  await check((await hook("Read", { file_path: ".env" })).request.id, "Read a secret");
  writeFileSync("deploy.sh", "#!/bin/sh\necho deployed\n", { mode: 0o755 });
  await check((await asking(["exec", "--host", "--", "./deploy.sh", "it's"])).request.id, "echo deployed");

  // Only a shell can pass an argument that is not UTF-8.
  const odd = String.raw`exec "$0" "$@" $'\xef\xbb\xbfa\xff\xe2\x82\xc3\xa9'`;
  const { done } = start(["exec", "--mode", "ask", "--", "touch"], "", ["bash", "-c", odd]);
  assert.match(await armed(page, String.raw`touch '\u{feff}a\xff\xe2\x82é'`), /^1/);
  await choice(page, 3).click();
  assert.equal((await done).status, 126);

  await ask('{"tool":"pay","input":{"n":9007199254740993,"n":1e2,"o":{"a":"},\\""}}}');
  await armed(page, "9007199254740993");
  assert.match(await prompt.locator(".listing").innerText(), /9007199254740993[^]*1e2[^]*\{"a":"\},\\""\}/);
  await choice(page, 3).click();

  await hook("mcp__bank__pay", { n: [1, { a: '},"' }], to: "a\nb" });
  await armed(page, "mcp__bank__pay");
  assert.deepEqual(await prompt.locator(".line").allTextContents(), ['n: [1,{"a":"},\\""}]', "to: a", "b"]);
  await choice(page, 3).click();

  // However long a command is, its end is on the page and the cut is marked.
  await ask({ tool: "shell", command: `echo ${"😀".repeat(3000)}${" ".repeat(3000)}; rm -r src` });
  assert.match(await armed(page, "; rm -r src"), /^1/);
  await shows(prompt, /[\d,]+ characters not shown/);
  await assertHarmless();
  await choice(page, 3).click();

  const lines = Array.from({ length: 200_000 }, (_, index) => `line ${index + 1} ${"x".repeat(38)}`);
  await hook("Write", { file_path: "../notes/large.txt", content: lines.join("\n") });
  assert.match(await armed(page, "line 200000 "), /^1/);
  await button(page, /^199,9\d\d lines not shown/).click();
  await page.keyboard.press("/");
  await page.keyboard.type("LINE 123456 ");
  await page.keyboard.press("Enter");
  await shows(dialog.locator("mark"), "line 123456");
  assert((await dialog.locator(".line").count()) <= 1000);
  await button(dialog, "End").click();
  await shows(dialog, "line 200000 ");
  await page.keyboard.press("Home");
  await shows(dialog, /lines after this/);
  await page.keyboard.press("Escape");

  for (const name of ["Sessions", "History"]) {
    await tab(page, name);
    await shows(page.getByRole("listitem"), String.raw`\u{202e}`);
    await assertHarmless();
  }
});
