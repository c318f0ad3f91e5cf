// Calls to the admin routes. The token lives only as long as the tab.

const TOKEN = "fixwin-admin-token";
const READ_TIMEOUT_MS = 4000;
const CHANGE_TIMEOUT_MS = 15_000;
const AMOUNTS = new Set(["used", "remaining", "limit", "policy_limit", "highest_limit", "extra", "credit", "over", "from_credit"]);

/** The node turned a call down. */
export class Rejection extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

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

export const forgetToken = () => sessionStorage.removeItem(TOKEN);

/** `crypto.randomUUID` is missing where the page is served over plain HTTP. */
export const randomId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

/**
 * A path with the parameters that have a value.
 * @param {string} path
 * @param {Record<string, string | null | undefined>} parameters
 */
export function withQuery(path, parameters) {
  const query = String(new URLSearchParams(Object.entries(parameters).flatMap(([name, value]) => (value ? [[name, value]] : []))));
  return query ? `${path}?${query}` : path;
}

/**
 * @template T
 * @param {string} path
 * @param {object} [body] a query that may hold a secret, and so is posted
 * @returns {Promise<T>}
 */
export function read(path, body) {
  return call(path, { method: body ? "POST" : "GET", body: body && toJson(body), signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
}

/**
 * @template T
 * @param {string} path
 * @param {object} body
 * @param {string} order the same for each try at one change, so that it is made once
 * @returns {Promise<T>}
 */
export function post(path, body, order) {
  return call(path, { method: "POST", body: toJson(body), headers: { "idempotency-key": order }, signal: AbortSignal.timeout(CHANGE_TIMEOUT_MS) });
}

/** @param {string} path */
export const remove = (path) => call(path, { method: "DELETE", signal: AbortSignal.timeout(CHANGE_TIMEOUT_MS) });

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function call(path, options) {
  const response = await send(path, options);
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
  const headers = { ...options?.headers, ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers }).catch(noAnswer);
  if (response.ok) return response;
  if (response.status === 401) throw new Unauthorized(token ? "That is not an admin token." : "");
  const { message } = await response.json().catch(noAnswer);
  throw new Rejection(response.status, message);
}

/** @returns {never} */
function noAnswer() {
  throw new NoAnswer();
}
