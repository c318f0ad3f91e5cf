// The rules' cards.

import { html, isInUse, row, svg, update } from "../dom.js";
import { figure, percent } from "../format.js";
import { keyButton } from "./customer.js";
import { amount, time } from "./words.js";

const SECONDS = 120;
const TOP = 16;
const FLOOR = 104;

/** @type {RuleData[]} */
let shown = [];

/** @param {NodeData} data */
export function showRules({ rules, now_ms }) {
  shown = isInUse("#rules table") ? shown.map((rule) => inSameOrder(rule, rules)) : rules;
  update("#rules", ...shown.map((rule) => ruleCard(rule, now_ms)));
}

/**
 * The fresh figures of `rule`, in the rows that it has now, so that no row moves under the pointer.
 * @param {RuleData} rule
 * @param {RuleData[]} freshRules
 */
function inSameOrder(rule, freshRules) {
  const fresh = freshRules.find(({ name }) => name === rule.name) ?? rule;
  const most_refused = rule.most_refused.map((old) => fresh.most_refused.find(({ key }) => key === old.key) ?? old);
  return { ...fresh, most_refused };
}

/**
 * @param {RuleData} rule
 * @param {number} now the store's time, in milliseconds
 */
function ruleCard(rule, now) {
  const [allowed, refused] = rule.totals;
  const word = rule.shadow ? "would be refused" : "refused";
  const legend = [
    html("span", { class: "swatch" }),
    `${figure(allowed)} allowed`,
    html("span", { class: "swatch refused" }),
    `${figure(refused)} ${word} (${percent(refused, allowed + refused)})`,
  ];
  return html(
    "section",
    { class: "card rule", "aria-label": rule.name },
    html("div", { class: "bar" }, html("h2", {}, rule.name), html("p", { class: "note" }, ...legend)),
    html("p", { class: "note" }, rule.description),
    allowed + refused ? chart(rule.history) : html("p", { class: "note" }, "This rule has counted no request yet."),
    ...(rule.shared ? [sharedCounter(rule.shared, rule, now)] : []),
    ...(rule.most_refused.length ? [mostRefused(rule)] : []),
  );
}

/** @param {RuleData["history"]} history */
function chart(history) {
  const most = Math.max(1, ...history.map(([allowed, refused]) => allowed + refused));
  const bars = history.flatMap((counts, second) => {
    const [allowed, refused] = counts.map((count) => ((FLOOR - TOP) * count) / most);
    const column = { x: `${(100 * (SECONDS - history.length + second)) / SECONDS}%`, width: `${90 / SECONDS}%` };
    return [
      svg("rect", { ...column, class: "allowed", y: FLOOR - allowed, height: allowed }),
      svg("rect", { ...column, class: "refused", y: FLOOR - allowed - refused, height: refused }),
    ];
  });
  return svg(
    "svg",
    { class: "chart", role: "img", "aria-label": "Allowed and refused in each of the last 120 seconds" },
    ...[TOP, FLOOR].map((y) => svg("line", { class: "grid", x2: "100%", y1: y, y2: y })),
    ...bars,
    svg("text", { y: TOP - 5 }, `${figure(most)} a second`),
    svg("text", { y: FLOOR + 13 }, "2 minutes ago"),
    svg("text", { x: "100%", y: FLOOR + 13, "text-anchor": "end" }, "now"),
  );
}

/**
 * @param {CounterState} counter
 * @param {RuleData} rule
 * @param {number} now
 */
function sharedCounter({ used, limit, remaining, reset }, { currency, concurrent }, now) {
  const seconds = Math.max(0, Math.ceil(reset - now / 1000));
  const when = seconds < 120 ? `in ${seconds} s` : `at ${time(reset)}`;
  const isFull = remaining === "0";
  const [count, full] = [`${amount(used, currency)} of ${amount(limit, currency)}`, isFull ? ", full" : ""];
  const state = concurrent ? `${count} in flight${full}` : `${count}${full}; resets ${when}`;
  return html("label", { class: isFull ? "full" : "" }, `Shared counter: ${state}`, html("progress", { value: used, max: limit === "0" ? 1 : limit }));
}

/** @param {RuleData} rule */
function mostRefused({ name, most_refused }) {
  const rows = most_refused.map(({ key, label, refused }) => row(html("code", {}, label), figure(refused), keyButton(name, key, label)));
  const heads = ["Most refused lately", "At least", ""].map((head) => html("th", {}, head));
  return html("table", {}, html("thead", {}, html("tr", {}, ...heads)), html("tbody", {}, ...rows));
}
