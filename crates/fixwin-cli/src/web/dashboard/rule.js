// One rule's card.

import { html, row, svg } from "../dom.js";
import { figure, percent } from "../format.js";
import { act } from "./counter.js";

const SECONDS = 120;
const TOP = 16;
const FLOOR = 104;

/**
 * @param {RuleData} rule
 * @param {number} now the store's time, in milliseconds
 */
export function ruleCard(rule, now) {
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
    chart(rule.history),
    ...(rule.shared ? [sharedCounter(rule.shared, now)] : []),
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
 * @param {number} now
 */
function sharedCounter({ used, limit, remaining, reset }, now) {
  const seconds = Math.max(0, Math.ceil(reset - now / 1000));
  const when = seconds < 120 ? `in ${seconds} s` : `at ${new Date(reset * 1000).toLocaleString()}`;
  const state = `Shared counter: ${figure(used)} of ${figure(limit)}${remaining ? "" : ", full"}; resets ${when}`;
  return html("label", { class: remaining ? "" : "full" }, state, html("progress", { value: used, max: limit || 1 }));
}

/** @param {RuleData} rule */
function mostRefused({ name, per, most_refused }) {
  const rows = most_refused.map(({ key, label, refused }) => {
    const reset = html("button", { type: "button", id: `${name}-${key}`, "aria-label": `Reset ${label}` }, "Reset");
    reset.addEventListener("click", () => act("reset", { rule: name, key }));
    return row(html("code", {}, label), figure(refused), per ? reset : "");
  });
  const heads = ["Most refused lately", "At least", "Counter"].map((head) => html("th", {}, head));
  return html("table", {}, html("thead", {}, html("tr", {}, ...heads)), html("tbody", {}, ...rows));
}
