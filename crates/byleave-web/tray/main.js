// Finds out whose tray this is, and starts it.

import { REFUSED, signIn } from "./account.js";
import { call } from "./api.js";
import { pair } from "./devices.js";
import { byId } from "./dom.js";
import { start } from "./frame.js";
import { notify } from "./notice.js";
import { sleep } from "./pace.js";
import { followSignOut, hasSecretInAddress, keepForTab, takeFromAddress, token, wasRefused } from "./token.js";

const RETRY_MS = 2000;

addEventListener("hashchange", () => hasSecretInAddress() && location.reload());
const [given, code] = [takeFromAddress("token"), takeFromAddress("pair")];
if (given !== null) keepForTab(given);
const notPaired = code === null ? undefined : await pair(code);
const failure = wasRefused() ? REFUSED : notPaired;
if (token() === null) await signIn(failure);
else if (notPaired) notify("bad", notPaired);
followSignOut();

let me;
while (!(me = await call("/me").catch(console.warn))) {
  byId("offline").hidden = false;
  await sleep(RETRY_MS);
}
byId("offline").hidden = true;
start(me);
