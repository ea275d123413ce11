// Finds out whose tray this is, and starts it.

import { REFUSED, signIn } from "./account.js";
import { call } from "./api.js";
import { pair } from "./devices.js";
import { byId } from "./dom.js";
import { start } from "./frame.js";
import { notify } from "./notice.js";
import { sleep } from "./pace.js";
import { returnFromProvider } from "./provider.js";
import { signInTerminal } from "./terminal.js";
import { followSignOut, hasSecretInAddress, keepForTab, takeFromAddress, token, wasRefused } from "./token.js";

const RETRY_MS = 2000;

addEventListener("hashchange", () => hasSecretInAddress() && location.reload());
const notSignedIn = await returnFromProvider();
const [given, code] = [takeFromAddress("token"), takeFromAddress("pair")];
if (given !== null) keepForTab(given);
const problem = code === null ? notSignedIn : await pair(code);
const failure = wasRefused() ? REFUSED : problem;
if (token() === null) await signIn(failure);
else if (problem) notify("bad", problem);
followSignOut();

let me;
while (!(me = await call("/me").catch(console.warn))) {
  byId("offline").hidden = false;
  await sleep(RETRY_MS);
}
byId("offline").hidden = true;
await signInTerminal(me);
start(me);
