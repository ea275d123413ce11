import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { SECRET, startProvider } from "./provider.js";
import { armed, button, choice, inspect, list, run, scenario, server, shows, start, tab, until, visit } from "./rig.js";

const ADDRESS = "127.0.0.1:7437";
const LAPTOP = ["--home", "../laptop"];
const POLICY = `[organisation]
name = "Acme"
version = 1
expires = 2999-06-30

[[rule]]
decision = "ask"
command = ["touch deployed"]
second_person = "release"
`;

/** @type {(name: string, groups: string[]) => object} */
const person = (name, groups) => ({ email: `${name}@acme.test`, email_verified: true, groups });

/**
 * Opens an address of the tray in a new browser profile, and signs in at the provider.
 * @param {string} address
 * @param {string} login
 */
async function signIn(address, login) {
  const page = await visit(address);
  if (login === "ann") await shows(page, "Sign in at").then(() => inspect(page, "team-sign-in"));
  await button(page, /^Sign in at 127/).click();
  await page.locator("[name=login]").fill(login);
  await page.locator("[name=password]").fill("any");
  await button(page, "Sign-in").click();
  await button(page, "Continue").click();
  await page.getByRole("heading", { name: "byleave" }).waitFor();
  return page;
}

await scenario(async () => {
  const people = {
    ann: person("ann", ["Engineering", "release"]),
    bob: person("bob", ["engineering", "release"]),
    lea: person("lea", ["engineering", "leads"]),
    ida: person("ida", ["audit"]),
    out: person("out", ["sales"]),
    eve: person("lea", ["engineering"]),
    una: { ...person("una", ["engineering"]), email_verified: false },
  };
  const issuer = await startProvider(`http://${ADDRESS}/`, people);
  process.env.BYLEAVE_OIDC_SECRET = SECRET;
  const roles = ["leads=admin", "audit=auditor", "engineering=approver"].flatMap((role) => ["--oidc-role", role]);
  await run("users", "add", "lea@acme.test", "--role", "admin");
  const token = await run("tokens", "add", "lea@acme.test");
  const { url, api } = await server("serve", ADDRESS, "--oidc-issuer", issuer, "--oidc-client", "byleave", ...roles);

  // `script` gives it a terminal, on which it shows its link.
  const onTerminal = ["sh", "-c", '{ until test -e ../yes; do sleep 0.1; done; echo y; } | script -qec "$*" /dev/null', "sh"];
  const joining = start([...LAPTOP, "join", url, "--name", "thinkpad"], undefined, onTerminal);
  const [, code, link] = await until(() => /code (\S+):\s+(http\S+)\s/.exec(joining.printed.out));
  const ann = await signIn(link, "ann");
  await shows(ann, code);
  await button(ann, "Sign it in").click({ trial: true });
  await ann.evaluate(() => Promise.all(document.getAnimations().map(({ finished }) => finished.then(() => {}))));
  await inspect(ann, "team-terminal");
  await button(ann, "Sign it in").click();
  await until(() => joining.printed.out.includes("Signed in as ann@acme.test. Is that you?"));
  writeFileSync("../yes", "");
  assert.match((await joining.done).out, /thinkpad has joined \S+ as ann@acme.test/);
  assert.equal((await list("tokens list")).filter(({ user }) => user === "ann@acme.test").length, 1);

  execFileSync("openssl", ["genpkey", "-algorithm", "ed25519", "-out", "../key"]);
  writeFileSync("../draft.toml", POLICY);
  process.env.BYLEAVE_TOKEN = token;
  await run(...LAPTOP, "team", "publish", "../draft.toml", "--key", "../key");
  await until(async () => (await api("/machines", undefined, token))[0].policy_version === 1);

  const own = start([...LAPTOP, "exec", "--host", "--", "touch", "own"]);
  assert.equal(await armed(ann, "touch own"), "1345");
  await shows(ann, "ann@acme.test on thinkpad");
  await choice(ann, 1).click();
  assert.equal((await own.done).status, 0);

  const deploying = start([...LAPTOP, "exec", "--", "touch", "deployed"]);
  await ann.getByRole("region", { name: "Waiting" }).getByText("touch deployed").click();
  assert.equal(await armed(ann, "someone else in the group release"), "345");
  await inspect(ann, "team-own-request");
  // A push's link leads through the provider, and back to its request.
  const bob = await signIn(ann.url(), "bob");
  assert.equal(await armed(bob, "ann@acme.test, on thinkpad"), "1345");
  await inspect(bob, "team-second-person");
  assert(!existsSync("deployed"));
  await choice(bob, 1).click();
  assert.equal((await deploying.done).status, 0);
  await shows(ann, "allowed by bob@acme.test");

  const ida = await signIn(url, "ida");
  await shows(ida, "by bob@acme.test");
  assert.deepEqual(await ida.getByRole("navigation").getByRole("link").allInnerTexts(), ["History", "Team"]);
  await ida.getByText("touch deployed").first().click();
  await shows(ida, "Seal");
  await inspect(ida, "team-audit");

  const lea = await signIn(url, "lea");
  await tab(lea, "Team");
  await shows(lea, "policy 1");
  await inspect(lea, "team-machines");
  await lea.getByRole("link", { name: "thinkpad" }).click();
  await shows(lea, "touch own");
  await tab(lea, "Team");
  await button(lea, "Revoke thinkpad").click();
  await button(lea.getByRole("dialog"), "Revoke").click();
  await shows(lea, "revoked");
  assert.equal((await api("/me", undefined, token)).role, "admin");

  await shows(await signIn(url, "out"), "in no group that has a role");
  await shows(await signIn(url, "eve"), "belongs to another user");
  await shows(await signIn(url, "una"), "has not verified una@acme.test");
  await shows(await visit(`${url}?code=stolen&state=theirs`), "was not begun in this tab");
  const forged = await fetch(`${url}api/v1/sign-in/provider/token`, { method: "POST", body: JSON.stringify({ code: "x", verifier: "y".repeat(43) }) });
  assert.equal(forged.status, 401);

  // Whoever has left their groups loses their earlier sign-ins at the next one, and signing out ends one on the server.
  people.bob = person("bob", []);
  await shows(await signIn(url, "bob"), "in no group that has a role");
  await shows(bob, "does not accept that token");
  await button(ann, "Account").click();
  await button(ann, "Sign out").click();
  await shows(ann, "Sign in at");
  assert.deepEqual(new Set((await list("tokens list")).map(({ user }) => user)), new Set(["ida@acme.test", "lea@acme.test"]));
  await run(...LAPTOP, "broker", "stop");
});
