// Times, by the server's clock: a phone's may be minutes off.

import { el, fill } from "./dom.js";

/** The `Date` header has only seconds, and takes time to arrive. */
const TOLERANCE_MS = 5000;
let skew = 0;

/** @param {string | null} date A reply's `Date` header. */
export function synchronise(date) {
  const difference = Date.parse(date ?? "") - Date.now();
  if (!Number.isNaN(difference)) skew = Math.abs(difference) > TOLERANCE_MS ? difference : 0;
}

/** @param {string} deadline */
function left(deadline) {
  const seconds = Math.max(0, Math.floor((Date.parse(deadline) - Date.now() - skew) / 1000));
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)} h left`;
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")} left`;
}

/** @param {string} deadline */
export function countdown(deadline) {
  return el("time", { class: "countdown", datetime: deadline }, left(deadline));
}

/** @param {string} at */
export function moment(at) {
  const date = new Date(at);
  const isToday = date.toDateString() === new Date().toDateString();
  const shown = date.toLocaleString(undefined, { dateStyle: isToday ? undefined : "medium", timeStyle: "short" });
  return el("time", { datetime: at, title: date.toLocaleString() }, shown);
}

setInterval(() => {
  for (const time of document.hidden ? [] : document.querySelectorAll(".countdown")) {
    fill(time, left(time.getAttribute("datetime") ?? ""));
  }
}, 1000);
