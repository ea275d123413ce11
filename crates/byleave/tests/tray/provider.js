// A real OpenID provider on the loopback, whose sign-in page takes any password.

import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

export const SECRET = "a secret of the client's";

/**
 * @param {string} tray Where the browser comes back to.
 * @param {Record<string, object>} people Their claims, by login. They can be changed later.
 */
export async function startProvider(tray, people) {
  const server = createServer().listen(0, "127.0.0.2").unref();
  await once(server, "listening");
  const issuer = `http://127.0.0.2:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "byleave", client_secret: SECRET, redirect_uris: [tray] }],
    claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
    pkce: { required: () => true },
    findAccount: (/** @type {unknown} */ _, /** @type {string} */ login) => ({ accountId: login, claims: () => ({ sub: login, ...people[login] }) }),
  });
  server.on("request", provider.callback());
  return issuer;
}
