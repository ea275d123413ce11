// Where the token is kept: in this tab, or on this device if the person asks for that.

const KEY = "byleave.token";
const REFUSED = "byleave.refused";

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

/** Moves a token out of the address bar, where it would be bookmarked and shared. Says whether there was one. */
export function takeFromAddress() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const secret = fragment.get("token");
  if (secret === null) return false;
  fragment.delete("token");
  history.replaceState(null, "", fragment.size > 0 ? `#${fragment}` : location.pathname);
  if (secret !== token()) sessionStorage.setItem(KEY, secret);
  return true;
}

/** Loading the page again leaves nothing of the user's in it. */
export function signOut() {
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

/** @param {() => void} act Called when another tab signs this one out. */
export function onSignOut(act) {
  addEventListener("storage", () => token() === null && act());
}
