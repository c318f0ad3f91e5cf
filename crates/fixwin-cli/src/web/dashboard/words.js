// Times, amounts, errors and adjustments in words.

const DECIMALS = 6;
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const minute = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} seconds since the epoch */
export const time = (seconds) => moment.format(seconds * 1000);

/**
 * Windows of a minute or more seldom have seconds to tell.
 * @param {number} seconds since the epoch
 */
export const briefTime = (seconds) => (seconds % 60 ? moment : minute).format(seconds * 1000);

/**
 * @param {number} first
 * @param {number} last
 */
export const timeRange = (first, last) => moment.formatRange(first * 1000, Math.max(first, last) * 1000);

/**
 * `1,000`, or with a currency, 250,000 millionths as `0.25 USD`.
 * @param {Amount | bigint} units
 * @param {string | null} currency
 * @returns {string}
 */
export function amount(units, currency) {
  if (!currency) return BigInt(units).toLocaleString("en");
  const digits = String(units).padStart(DECIMALS + 1, "0");
  const fraction = digits.slice(-DECIMALS).replace(/0+$/, "");
  return `${amount(digits.slice(0, -DECIMALS), null)}${fraction && `.${fraction.padEnd(2, "0")}`} ${currency}`;
}

/**
 * The millionths in a sum such as `1,000.25 USD`. As in a policy, only 0 needs no currency.
 * @param {string} text
 * @param {string} currency
 */
export function millionths(text, currency) {
  if (text === "0") return 0n;
  const [, whole, fraction = "", code] = /^(\d{1,9}|\d{1,3}(?:[,_]\d{3}){1,2})(?:\.(\d{1,6}))? *([a-z]{3})$/i.exec(text) ?? [];
  if (code?.toUpperCase() !== currency) throw new Error(`Write a sum such as 50 ${currency} or 0.25 ${currency}: below a billion, with at most six decimals.`);
  return BigInt(whole.replace(/\D/g, "") + fraction.padEnd(DECIMALS, "0"));
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} value */
export const isDigest = (value) => /^#[0-9a-f]{8}([0-9a-f]{24})?$/i.test(value);

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * `ip is 192.0.2.1 and path is /a or /b`.
 * @param {Record<string, string | string[]>} attributes
 */
export const condition = (attributes) =>
  Object.entries(attributes)
    .map(([name, values]) => `${name} is ${[values].flat().join(" or ")}`)
    .join(" and ");

/**
 * What an adjustment is, such as `top-up of 500`.
 * @param {Adjustment} adjustment
 */
export function effect({ kind, limit, extra, credit, starts_on, currency, offences, shadow }) {
  if (kind === "limit") return `own limit of ${amount(limit ?? 0n, currency)}`;
  if (kind === "extra") return `top-up of ${amount(extra ?? 0n, currency)}`;
  if (kind === "credit") return `credit of ${amount(credit ?? 0n, currency)}`;
  if (kind === "starts_on") return `billing day ${capitalized(String(starts_on))}`;
  if (kind === "ban") return `${shadow ? "shadow ban" : "ban"} (offence ${offences})`;
  return "block";
}

/**
 * Whom an adjustment or a counter is for.
 * @param {{ rule: string | null, label: string | null, block?: Adjustment["block"] }} subject
 */
export const whom = ({ rule, label, block }) => (block ? `requests whose ${condition(block)}` : `${label} under ${rule}`);

/**
 * How long an adjustment lasts.
 * @param {Adjustment} adjustment
 */
export const term = ({ kind, until }) => `until ${until ? briefTime(until) : kind === "credit" ? "it is spent" : "it is ended"}`;

/**
 * What an adjustment is, with any end and note.
 * @param {Adjustment} adjustment
 */
export const summary = (adjustment) => effect(adjustment) + (adjustment.until ? `, ${term(adjustment)}` : "") + (adjustment.note ? ` (${adjustment.note})` : "");
