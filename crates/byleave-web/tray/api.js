// Calls to /api/v1.

import { synchronise } from "./clock.js";
import { sentence } from "./text.js";
import { drop, token } from "./token.js";

const PATIENCE_MS = 60_000;
export const NO_ANSWER = "The server did not answer.";

/** The server's own no. Any other error leaves it unknown what the server did. */
export class Problem extends Error {
  /** @param {{code: string, detail: string}} body */
  constructor({ code, detail }) {
    super(detail);
    this.code = code;
  }
}

/**
 * @param {unknown} error
 * @param {string} code
 */
export function isProblem(error, code) {
  return error instanceof Problem && error.code === code;
}

/** @param {unknown} error From a call. */
export function explain(error) {
  return error instanceof Problem ? sentence(error.message) : NO_ANSWER;
}

/**
 * @param {string} path
 * @param {{method?: string, body?: unknown, headers?: Record<string, string>, signal?: AbortSignal, secret?: string}} [options]
 *   `secret` is a token to try in place of the one that is kept.
 */
export async function send(path, { method, body, headers, signal, secret } = {}) {
  const bearer = secret ?? token() ?? "";
  const response = await fetch(`api/v1${path}`, {
    method,
    body: JSON.stringify(body),
    // A header cannot hold every character, and a token with such a one is simply wrong.
    headers: { ...headers, authorization: `Bearer ${bearer.replace(/[^!-~]/g, "?")}` },
    signal: signal ?? AbortSignal.timeout(PATIENCE_MS),
    redirect: "error",
    // Otherwise Firefox holds a call back while another to the same address is open, as an event stream stays.
    cache: "no-store",
  });
  synchronise(response.headers.get("date"));
  if (response.ok) return response;
  if (response.headers.get("content-type") !== "application/problem+json") throw new Error(`HTTP ${response.status}`);
  const problem = new Problem(await response.json());
  if (problem.code === "unauthorized" && secret === undefined) drop(bearer);
  throw problem;
}

/**
 * @param {string} path
 * @param {string} [method]
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function call(path, method, body) {
  const response = await send(path, { method, body });
  return response.status === 204 ? null : response.json();
}

/**
 * What is at a path, or null if it is gone or not this user's to see.
 * @param {string} path
 * @returns {Promise<any>}
 */
export function find(path) {
  return call(path).catch((error) => {
    if (isProblem(error, "not_found")) return null;
    throw error;
  });
}

/**
 * One page of a list, and the path of the next.
 * @param {string} path
 * @returns {Promise<{items: any[], next: string | undefined}>}
 */
export async function page(path) {
  const response = await send(path);
  const query = /^<(\?[^>]*)>/.exec(response.headers.get("link") ?? "")?.[1];
  return { items: await response.json(), next: query && `${path.split("?")[0]}${query}` };
}

/**
 * A path with a query. What is empty is left out.
 * @param {string} path
 * @param {Record<string, string | number | null | undefined>} query
 */
export function withQuery(path, query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return `${path}?${new URLSearchParams(given)}`;
}

/**
 * The path of one object. An id can come from the address bar, so it must not reach another route.
 * @param {string} collection
 * @param {string} id
 */
export function at(collection, id) {
  return `/${collection}/${id.replace(/[^\w-]/g, "_") || "_"}`;
}
