// Signs in at the team's OpenID provider. This tab keeps what ties the way back to the way there.

import { explain, send } from "./api.js";
import { keep } from "./token.js";

const KEY = "byleave.sign-in";

/** @returns {Promise<string | null>} The provider's host, if the server has one. */
export async function providerName() {
  const ways = await send("/sign-in", { secret: "" }).then((reply) => reply.json(), console.warn);
  return ways?.provider ? new URL(ways.provider).host : null;
}

/** @param {boolean} onDevice Whether the person is to stay signed in on this device. */
export async function goToProvider(onDevice) {
  const reply = await send("/sign-in/provider", { method: "POST", secret: "" });
  const { url, state, verifier } = await reply.json();
  sessionStorage.setItem(KEY, JSON.stringify({ state, verifier, onDevice, fragment: location.hash }));
  location.assign(url);
}

/** If this load of the page is the way back, it finishes the sign-in. Returns why that failed, if it did. */
export async function returnFromProvider() {
  const query = new URLSearchParams(location.search);
  if (!query.has("state")) return undefined;
  const begun = JSON.parse(sessionStorage.getItem(KEY) ?? "null");
  sessionStorage.removeItem(KEY);
  const isOurs = begun?.state === query.get("state");
  // The person goes on where they were, which may be the request that a push has led them to.
  history.replaceState(null, "", `${location.pathname}${isOurs ? begun.fragment : ""}`);
  if (!isOurs) return "This sign-in was not begun in this tab. Try again.";
  const code = query.get("code");
  if (code === null) return `The provider has not signed you in: ${query.get("error_description") ?? query.get("error")}.`;
  try {
    const reply = await send("/sign-in/provider/token", { method: "POST", body: { code, verifier: begun.verifier }, secret: "" });
    keep((await reply.json()).token, begun.onDevice);
    return undefined;
  } catch (error) {
    return explain(error);
  }
}
