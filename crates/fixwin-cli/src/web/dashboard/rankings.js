// The heaviest customers of a rule, and those nearest their limit.

import { html } from "../dom.js";
import { figure } from "../format.js";
import { here } from "./address.js";
import { read, withQuery } from "./admin.js";
import { choiceFilter, fields } from "./forms.js";
import { card, columns, keyLink, meter, note, orRejection, table } from "./parts.js";
import { amount, time } from "./words.js";

/** @param {Service} service */
export async function rankings({ ranked_rules }) {
  const rule = ranked_rules.find((name) => name === here().parameters.rule) ?? ranked_rules[0];
  if (!rule) return [note("To rank customers and download their usage, add ", html("code", {}, "keep: 400d"), " to a rule.")];
  const choice = ranked_rules.length > 1 && fields(choiceFilter("Rank under", "rule", ranked_rules.map((name) => [name])));
  return [choice, ...(await orRejection(() => rankingOf(rule)))];
}

/** @param {string} rule */
async function rankingOf(rule) {
  /** @type {Ranking} */
  const { heaviest, nearest, keys, at, currency } = await read(withQuery("dashboard/top", { rule }));
  const list = (/** @type {RankedKey[]} */ ranked) =>
    ranked.length ? html("div", { class: "ranking" }, table(["Customer", "Used", "Of its limit"], ranked.map((key) => row(key, rule, currency)))) : note("None.");
  const count = `${figure(keys)} ${keys === 1 ? "key" : "keys"}`;
  return [
    note(at === null ? `Still ranking ${rule}: ${count} so far.` : `Of ${count} in the current window of ${rule}, as of ${time(at)}.`),
    columns(card("Heaviest", list(heaviest)), card("Nearest their limit", list(nearest))),
  ];
}

/**
 * @param {RankedKey} ranked
 * @param {string} rule
 * @param {string | null} currency
 */
function row({ key, label, used, limit, from_credit }, rule, currency) {
  const ofLimit = BigInt(used) - BigInt(from_credit);
  // Rounded down, so that 100% means that nothing is left.
  const share = limit && limit !== "0" ? [`${amount((100n * ofLimit) / BigInt(limit), null)}% of ${amount(limit, currency)}`, meter(ofLimit, limit)] : ["–"];
  const credit = from_credit !== "0" && note(`${amount(from_credit, currency)} on credit`);
  return { id: `${rule} ${key}`, cells: [[keyLink({ rule, key, label })], [amount(used, currency), credit], share] };
}
