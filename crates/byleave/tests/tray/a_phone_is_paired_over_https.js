// Follows "On a phone" in docs/tray.md. The browser trusts the new authority, as the phone is told to.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { armed, button, choice, inspect, list, onHost, run, scenario, server, shows, until, visit } from "./rig.js";

const store = `${process.env.HOME}/.pki/nssdb`;
mkdirSync(store, { recursive: true });
execFileSync("certutil", ["-N", "--empty-password", "-d", `sql:${store}`]);
execFileSync("mkcert", ["-cert-file", "../tray.pem", "-key-file", "../tray-key.pem", "inside.test"], { stdio: "ignore" });
const authority = `${execFileSync("mkcert", ["-CAROOT"]).toString().trim()}/rootCA.pem`;
execFileSync("certutil", ["-A", "-d", `sql:${store}`, "-t", "C,,", "-n", "mkcert", "-i", authority]);

await scenario(async () => {
  const flags = ["--url", "https://inside.test:7437", "--tls-cert", "../tray.pem", "--tls-key", "../tray-key.pem"];
  const { link } = await server("web", "0.0.0.0:7437", ...flags);
  const laptop = await visit(link, { reducedMotion: "reduce" });
  await button(laptop, "Account").click();
  await button(laptop, "Pair a phone").click();
  const pairing = laptop.getByRole("dialog", { name: "Pair a phone" });
  await pairing.getByRole("img", { name: "QR code" }).waitFor();
  const address = (await pairing.locator("code").textContent()) ?? "";
  await inspect(laptop, "pairing");
  await button(pairing, "Close").click();

  // A browser that is signed in is asked first, and the link stays good.
  await laptop.goto(address);
  await button(laptop.getByRole("dialog", { name: "Pair this device?" }), "Back").click();
  await button(laptop, "Account").click();

  const userAgent = "Mozilla/5.0 (Linux; Android 15) Chrome/150.0 Mobile Safari/537.36";
  const phone = await visit(address, { width: 390, userAgent, reducedMotion: "reduce" });
  await shows(phone, "Paired as Android Chrome");
  assert.doesNotMatch(phone.url(), /pair/);
  await shows(laptop.getByRole("region", { name: "Paired devices" }), "Android Chrome");
  await inspect(laptop, "account");
  await shows(await visit(address), "has been used");

  // A push opens a new tab, which has to be signed in too.
  const { request, done } = await onHost("echo", "from the phone");
  const pushed = await phone.context().newPage();
  await pushed.goto(`https://inside.test:7437/#request=${request.id}`);
  await armed(pushed, "from the phone");
  await choice(pushed, 1).click();
  assert.equal((await done).out, "from the phone\n");
  const [notice, tabs] = [await pushed.locator("#notice .good").boundingBox(), await pushed.getByRole("navigation").boundingBox()];
  assert(notice && tabs && notice.y + notice.height <= tabs.y, JSON.stringify([notice, tabs]));
  assert.match(await run("log"), /on Android Chrome/);

  await button(laptop, "Revoke Android Chrome").click();
  await button(laptop.getByRole("dialog").last(), "Revoke").click();
  await pushed.getByLabel("Token").waitFor();
  await until(async () => (await list("devices")).length === 0);
});
