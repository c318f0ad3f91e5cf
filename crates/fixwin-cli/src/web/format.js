const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number */
export const figure = (number) => (number >= 100 ? whole : fine).format(number);

/**
 * A figure for a narrow space.
 * @param {number} number
 */
export const compact = (number) => (number >= 100_000 ? brief.format(number) : figure(number));

/**
 * @param {number} part
 * @param {number} total
 */
export const percent = (part, total) => `${(total ? (100 * part) / total : 0).toFixed(1)}%`;
