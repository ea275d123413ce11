// Pairs this device by a link, makes such links, and lists and revokes the paired devices.

import { at, call, explain, send } from "./api.js";
import { countdown, moment } from "./clock.js";
import { confirm, open } from "./dialog.js";
import { button, el, fill } from "./dom.js";
import { List } from "./list.js";
import { notify } from "./notice.js";
import { meta } from "./parts.js";
import { keep, token } from "./token.js";

/** @import { Device } from "./types.js" */

/** The first that a browser's description has is the right one. */
const SYSTEMS = ["iPhone", "iPad", "Android", "Windows", "Macintosh", "Linux"];
const BROWSERS = ["Firefox", "Edg", "Chrome", "Safari"];
const MODULE_PIXELS = 5;

function deviceName() {
  const named = (/** @type {string[]} */ names) => names.find((name) => navigator.userAgent.includes(name));
  return [named(SYSTEMS), named(BROWSERS)?.replace("Edg", "Edge")].filter(Boolean).join(" ") || "a browser";
}

/** @param {string} code */
async function spend(code) {
  const reply = await send("/devices", { method: "POST", body: { code, name: deviceName() }, secret: "" });
  const { token: secret, name } = await reply.json();
  keep(secret, true);
  return name;
}

/**
 * Spends a pairing code, and keeps its token on this device. Returns why that failed, if it did.
 * @param {string} code
 */
export async function pair(code) {
  const secret = token();
  // Someone else's link must not take the place of a sign-in unnoticed.
  if (secret !== null && (await send("/me", { secret }).catch(() => null))) {
    const act = () => spend(code).then(() => location.reload());
    const question = "This browser is signed in already. Pairing signs it in as whoever made the link instead.";
    const dialog = confirm({ title: "Pair this device?", verb: "Pair", tone: "primary", isGuarded: true, act }, el("p", {}, question));
    await new Promise((resolve) => dialog.addEventListener("close", resolve));
    return undefined;
  }
  try {
    notify("good", `Paired as ${await spend(code)}.`);
    return undefined;
  } catch (error) {
    return `${explain(error)} Make a new link under Account, or with “byleave devices pair”.`;
  }
}

/** @param {string[]} rows Dark on light, whatever the theme is. */
function drawQrCode(rows) {
  const size = String(rows.length * MODULE_PIXELS);
  const canvas = el("canvas", { class: "qr", width: size, height: size, role: "img", "aria-label": "The link as a QR code" });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  rows.forEach((row, y) => {
    [...row].forEach((module, x) => {
      context.fillStyle = module === "#" ? "#000" : "#fff";
      context.fillRect(x * MODULE_PIXELS, y * MODULE_PIXELS, MODULE_PIXELS, MODULE_PIXELS);
    });
  });
  return canvas;
}

async function showPairing() {
  const body = el("div", { class: "stack" });
  const dialog = open("Pair a phone", body, el("div", { class: "actions" }, button({}, () => dialog.close(), "Close")));
  try {
    const { link, is_reachable, qr_code, expires_at } = await call("/pairings", "POST");
    const unreachable = "A phone cannot reach this address. “On a phone” in the manual says how to serve the tray over HTTPS.";
    fill(
      body,
      is_reachable ? drawQrCode(qr_code) : el("p", { class: "alert mild" }, unreachable),
      el("p", {}, "The first device that opens this link can answer as you, until you revoke it. ", countdown(expires_at), "."),
      el("code", {}, link),
    );
  } catch (error) {
    fill(body, el("p", { class: "alert" }, explain(error)));
  }
}

/** @param {Device} device */
function drawDevice({ id, name, created_at }) {
  const act = () => call(at("devices", id), "DELETE");
  const ask = () => confirm({ title: `Revoke ${name}?`, verb: "Revoke", tone: "danger", act }, el("p", {}, "It is signed out at once."));
  const revoke = button({ "data-id": id, "aria-label": `Revoke ${name}` }, ask, "Revoke");
  return el("div", { class: "item" }, el("div", {}, el("strong", {}, name), meta("paired", moment(created_at), id)), revoke);
}

export function devices() {
  const list = new List({ title: "Paired devices", path: "/devices", empty: "No device is paired.", draw: drawDevice });
  return { refresh: list.refresh, element: el("div", { class: "stack" }, list.element, el("p", {}, button({}, showPairing, "Pair a phone"))) };
}
