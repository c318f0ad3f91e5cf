// One counter on a customer's page.

import { html } from "../dom.js";
import { figure } from "../format.js";
import { counterButtons, endButton } from "./actions.js";
import { fields } from "./forms.js";
import { columns, figures, keyLink, meter, namedCard, note, table, warning } from "./parts.js";
import { roomLeft } from "./standing.js";
import { amount, briefTime, capitalized, summary, timeRange, whom } from "./words.js";

/** @type {Record<string, string>} */
const REASONS = {
  limit: "over the limit",
  ban: "banned",
  newcomers: "too many newcomers",
  cost_above_limit: "costs more than the limit",
  concurrent: "too many requests at once",
  store_down: "the store was down",
};

/**
 * @param {CustomerCounter} counter
 * @param {CustomerQuery} query the one that found it
 * @param {Child[]} days
 */
export function counterCard(counter, query, days) {
  const { rule, description, ban, overflow, held_back } = counter;
  return namedCard(
    whom(counter),
    html("div", {}, html("div", { class: "bar" }, html("h2", {}, rule), keyLink(counter)), note(description)),
    ban && warning(`Under a ${summary(ban)}. `, endButton(ban)),
    overflow && warning("The rule is at max_keys, so this key shares its count with others."),
    held_back && warning("Refused as a new key: the rule admits no more newcomers in this window."),
    columns(
      html("div", { class: "stack" }, ...use(counter), limitSources(counter), fields(...counterButtons(counter, query))),
      html("div", { class: "stack" }, ...days, refusalsTable(counter)),
    ),
  );
}

/** @param {CustomerCounter} counter */
function use(counter) {
  const { used, limit, highest_limit, credit, soft, start, reset, currency, concurrent, billing_period } = counter;
  if (used === null || reset === null) return [html("p", { class: "error" }, "The store is down, so the count is not known.")];
  const [left, scale] = [roomLeft(counter), limit ?? highest_limit];
  const over = soft && limit !== null ? BigInt(used) - BigInt(limit) : 0n;
  return [
    figures({
      [concurrent ? "In flight" : "Used"]: amount(used, currency) + (limit === null ? "" : ` of ${amount(limit, currency)}`),
      Left: left !== null && amount(left, currency),
      Over: over > 0n && amount(over, currency),
      "Highest limit met": highest_limit && amount(highest_limit, currency),
      Credit: credit && amount(credit, currency),
    }),
    scale && meter(used, scale),
    !concurrent && note(`${billing_period ? "Billing period" : "Window"}: ${briefTime(start)} to ${briefTime(reset)}`),
  ];
}

/** @param {CustomerCounter} counter */
function limitSources({ source, needs, policy_limit, override_when, adjustments, soft, currency }) {
  const origin = override_when ? `the override for when ${override_when}` : "the rule";
  const ofPolicy = needs.length ? `The limit depends on ${needs.join(" and ")}` : `Limit of ${amount(policy_limit, currency)} from ${origin}`;
  const hasTimedLimit = adjustments.some(({ kind, until }) => kind === "limit" && until);
  const item = (/** @type {Adjustment} */ it) => {
    const text = hasTimedLimit && it.kind === "limit" && !it.until ? `Afterwards: ${summary(it)}` : capitalized(summary(it));
    return html("li", { "data-id": it.id }, html("span", {}, text), endButton(it));
  };
  return html(
    "ul",
    { class: "sources" },
    source !== "own_limit" && html("li", {}, ofPolicy),
    ...adjustments.map(item),
    soft && html("li", {}, "The limit is soft: requests over it pass"),
  );
}

/** @param {CustomerCounter} counter */
function refusalsTable({ refusals, currency }) {
  if (!refusals.length) return note("No recent refusal.");
  const rows = refusals.map(({ first, last, count, reason, shadow, used, limit }) => {
    const why = `${REASONS[reason] ?? reason}, at ${amount(used, currency)} of ${amount(limit, currency)}${shadow ? ", in shadow" : ""}`;
    return { id: `${first} ${reason}`, cells: [[timeRange(first, last)], [figure(count)], [why]] };
  });
  return html("div", { class: "refusals" }, table(["Refused", "Times", "Why"], rows));
}
