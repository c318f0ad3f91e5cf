// Whether a customer's requests pass.

/**
 * What a counter's limit still has room for, if that is known.
 * @param {CustomerCounter} counter
 */
export function roomLeft({ used, limit }) {
  if (used === null || limit === null) return null;
  return BigInt(used) < BigInt(limit) ? BigInt(limit) - BigInt(used) : 0n;
}

/**
 * Why the requests of one of a customer's keys are refused, if they are.
 * @param {Customer} customer
 * @param {string | null} key
 */
export function whyRefused({ exempt, block, counters }, key) {
  if (exempt) return undefined;
  if (block) return "a block matches it";
  return counters.filter((counter) => counter.key === key && !counter.shadow).map(obstacle).find(Boolean);
}

/** @param {CustomerCounter} counter */
function obstacle(counter) {
  const { rule, ban, held_back, soft, credit } = counter;
  if (ban && !ban.shadow) return `it is banned under ${rule}`;
  if (held_back) return `${rule} admits no more newcomers in this window`;
  if (roomLeft(counter) === 0n && !soft && !Number(credit)) return `it has nothing left under ${rule}`;
}
