// Calls to the admin routes. The token lives only as long as the tab.

const TOKEN = "fixwin-admin-token";
const READ_TIMEOUT_MS = 4000;
const CHANGE_TIMEOUT_MS = 15_000;
const AMOUNTS = new Set(["used", "remaining", "limit", "policy_limit", "extra"]);

export class Unauthorized extends Error {}

/** The node did not answer, or a proxy answered in its place. */
export class NoAnswer extends Error {
  constructor() {
    super("The node does not answer.");
  }
}

/** @param {string} token */
export function setToken(token) {
  // A header holds bytes, and `fetch` takes each character for one. No header holds a control character.
  const bytes = new TextEncoder().encode(token.replace(/\p{Cc}/gu, "\ufffd"));
  sessionStorage.setItem(TOKEN, String.fromCharCode(...bytes));
}

/**
 * @template T
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function call(method, path, body) {
  const signal = AbortSignal.timeout(method === "GET" ? READ_TIMEOUT_MS : CHANGE_TIMEOUT_MS);
  const response = await send(path, { method, body: body && toJson(body), signal });
  return response.text().then(fromJson).catch(noAnswer);
}

/**
 * As `JSON.stringify`, but a field may be a BigInt.
 * @param {object} body
 */
function toJson(body) {
  const given = Object.entries(body).filter(([, value]) => value !== undefined);
  return `{${given.map(([name, value]) => `${JSON.stringify(name)}:${typeof value === "bigint" ? value : JSON.stringify(value)}`).join()}}`;
}

/**
 * As `JSON.parse`, but an amount stays its digits. Older browsers give no `source`, and are exact up to the highest limit.
 * @param {string} text
 */
function fromJson(text) {
  /** @type {(name: string, value: unknown, context?: { source?: string }) => unknown} */
  const keepDigits = (name, value, context) => (typeof value === "number" && AMOUNTS.has(name) ? (context?.source ?? String(value)) : value);
  return JSON.parse(text, keepDigits);
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 * @returns {Promise<Response>} a successful one
 */
export async function send(path, options) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(path, { ...options, headers: token ? { authorization: `Bearer ${token}` } : {} }).catch(noAnswer);
  if (response.ok) return response;
  if (response.status === 401) throw new Unauthorized(token ? "That is not the admin token." : "");
  const { message } = await response.json().catch(noAnswer);
  throw new Error(message);
}

/** @returns {never} */
function noAnswer() {
  throw new NoAnswer();
}
