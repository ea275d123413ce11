// Where the token is kept: in this tab, or on this device if the person asks for that.

const KEY = "byleave.token";
const REFUSED = "byleave.refused";
/** Each tab can have a token of its own, which no other tab can remove. */
const tabs = new BroadcastChannel("byleave.account");

export function token() {
  return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
}

export function isKept() {
  return localStorage.getItem(KEY) === token();
}

/**
 * @param {string} secret
 * @param {boolean} onDevice
 */
export function keep(secret, onDevice) {
  (onDevice ? localStorage : sessionStorage).setItem(KEY, secret);
  (onDevice ? sessionStorage : localStorage).removeItem(KEY);
}

export function hasSecretInAddress() {
  return /[#&](token|pair|terminal)=/.test(location.hash);
}

/**
 * Takes a secret out of the address bar, where it would be bookmarked and shared.
 * @param {"token" | "pair" | "terminal" | "name"} name
 */
export function takeFromAddress(name) {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const secret = fragment.get(name);
  if (secret === null) return null;
  fragment.delete(name);
  history.replaceState(null, "", fragment.size > 0 ? `#${fragment}` : location.pathname);
  return secret;
}

/** @param {string} secret It lasts only as long as this tab, unless the device has it already. */
export function keepForTab(secret) {
  if (secret !== token()) sessionStorage.setItem(KEY, secret);
}

/** Loading the page again leaves nothing of the user's in it. */
export function signOut() {
  tabs.postMessage("signed out");
  forget();
}

function forget() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
  location.reload();
}

/**
 * Forgets only the token that was refused, so that a bad link cannot sign a device out.
 * @param {string} secret
 */
export function drop(secret) {
  for (const storage of [sessionStorage, localStorage]) if (storage.getItem(KEY) === secret) storage.removeItem(KEY);
  sessionStorage.setItem(REFUSED, "yes");
  location.reload();
}

/** Whether this load of the page follows `drop`. True only once. */
export function wasRefused() {
  const found = sessionStorage.getItem(REFUSED) !== null;
  sessionStorage.removeItem(REFUSED);
  return found;
}

/** Signs this tab out when another is. */
export function followSignOut() {
  tabs.addEventListener("message", forget);
  addEventListener("storage", () => token() === null && location.reload());
}
