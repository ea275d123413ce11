// Finds out whose tray this is, and starts it.

import { signIn } from "./account.js";
import { call } from "./api.js";
import { byId } from "./dom.js";
import { start } from "./frame.js";
import { sleep } from "./pace.js";
import { onSignOut, takeFromAddress, token, wasRefused } from "./token.js";

const RETRY_MS = 2000;

takeFromAddress();
addEventListener("hashchange", () => takeFromAddress() && location.reload());
const isRefused = wasRefused();
if (token() === null) await signIn(isRefused);
onSignOut(() => location.reload());

let me;
while (!(me = await call("/me").catch(console.warn))) {
  byId("offline").hidden = false;
  await sleep(RETRY_MS);
}
byId("offline").hidden = true;
start(me);
