// One rule's card in the overview.

import { html } from "../dom.js";
import { figure, percent } from "../format.js";
import { barChart } from "./chart.js";
import { keyLink, meter, namedCard, note, table } from "./parts.js";
import { amount, briefTime } from "./words.js";

/**
 * @param {RuleData} rule
 * @param {number} now the store's time, in milliseconds
 */
export function ruleCard(rule, now) {
  const [allowed, refused] = rule.totals;
  const legend = note(
    html("span", { class: "swatch" }),
    `${figure(allowed)} allowed`,
    html("span", { class: "swatch refused" }),
    `${figure(refused)} ${rule.shadow ? "would be refused" : "refused"} (${percent(refused, allowed + refused)})`,
  );
  return namedCard(
    rule.name,
    html("div", { class: "bar" }, html("h2", {}, rule.name), legend),
    note(rule.description),
    traffic(rule),
    rule.shared && sharedCounter(rule.shared, rule, now),
    rule.most_refused.length > 0 && mostRefused(rule),
  );
}

/** @param {RuleData} rule */
function traffic({ history }) {
  const [allowed, refused] = [0, 1].map((part) => history.reduce((sum, second) => sum + second[part], 0));
  if (!allowed && !refused) return note("No request in the last 2 minutes.");
  return barChart({
    description: `${figure(allowed)} allowed and ${figure(refused)} refused in the last 2 minutes`,
    bars: history.map(([allowed, refused]) => ({ parts: { allowed, refused } })),
    scale: (most) => `${figure(most)} a second`,
    ends: ["2 minutes ago", "now"],
  });
}

/**
 * @param {CounterState} counter
 * @param {RuleData} rule
 * @param {number} now
 */
function sharedCounter({ used, limit, remaining, reset }, { currency, concurrent }, now) {
  const seconds = Math.max(0, Math.ceil(reset - now / 1000));
  const when = seconds < 120 ? `in ${seconds} s` : `at ${briefTime(reset)}`;
  const [count, full] = [`${amount(used, currency)} of ${amount(limit, currency)}`, remaining === "0" ? ", full" : ""];
  const state = concurrent ? `${count} in flight${full}` : `${count}${full}; resets ${when}`;
  return html("p", {}, `Shared counter: ${state}`, meter(used, limit));
}

/** @param {RuleData} rule */
function mostRefused({ name, most_refused }) {
  const rows = most_refused.map(({ key, label, refused }) => ({ id: String(key), cells: [[keyLink({ rule: name, key, label })], [figure(refused)]] }));
  return html("div", { class: "ranking" }, table(["Most refused lately", "At least"], rows));
}
