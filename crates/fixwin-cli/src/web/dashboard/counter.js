// One counter of the client that was looked up.

import { html, row } from "../dom.js";
import { figure } from "../format.js";
import { endButton, filledIn, reset, setLimit, topUp } from "./actions.js";
import { amount, effect, terms, time, timeRange, whom } from "./words.js";

/** @type {Record<string, string>} */
const REASONS = {
  limit: "over the limit",
  ban: "banned",
  newcomers: "too many newcomers",
  cost_above_limit: "costs more than the limit",
  concurrent: "too many requests at once",
};

/** @typedef {CustomerQuery["attributes"]} Given */

/**
 * @param {CustomerCounter} counter
 * @param {Given} attributes
 * @param {(more: Given) => void} refine looks the client up again, with more attributes
 */
export function counterPanel(counter, attributes, refine) {
  // A top-up ends with the window, and a cap on requests in flight has none.
  const actions = { "Reset…": reset, ...(!counter.concurrent && { "Top up…": topUp }), "Set limit…": setLimit };
  const buttons = Object.entries(actions).map(([text, action]) => {
    const button = html("button", { type: "button" }, text);
    button.addEventListener("click", () => action(counter, attributes));
    return button;
  });
  return html(
    "article",
    { class: "stack counter", "aria-label": whom(counter) },
    html("div", { class: "bar" }, html("h3", {}, counter.rule), html("code", {}, counter.label)),
    html("p", { class: "note" }, counter.description),
    use(counter),
    ...alerts(counter),
    ...(counter.needs.length ? [askFor(counter.needs, refine)] : []),
    html("ul", {}, ...limitSources(counter)),
    html("div", { class: "fields" }, ...buttons),
    refusalsTable(counter),
  );
}

/** @param {CustomerCounter} counter */
function use({ used, limit, reset, currency, concurrent }) {
  if (used === null || reset === null) return html("p", { class: "error" }, "The store is down, so the count is not known.");
  const [state, until] = concurrent ? ["in flight", ""] : ["used", ` until ${time(reset)}`];
  if (limit === null) return html("p", {}, html("strong", {}, `${amount(used, currency)} ${state}`), until);
  const left = BigInt(used) < BigInt(limit) ? BigInt(limit) - BigInt(used) : 0n;
  return html(
    "label",
    { class: left ? "" : "full" },
    html("strong", {}, `${amount(used, currency)} of ${amount(limit, currency)} ${state}`),
    `, and ${amount(left, currency)} left${until}`,
    html("progress", limit === "0" ? { value: 1, max: 1 } : { value: used, max: limit }),
  );
}

/** @param {CustomerCounter} counter */
function alerts({ ban, overflow, held_back }) {
  const all = [
    ban && [`Under a ${effect(ban)} ${terms(ban)}. `, endButton(ban)],
    overflow && ["The rule is at max_keys, so this key shares its count with others."],
    held_back && ["Refused as a new key: the rule admits no more newcomers in this window."],
  ];
  return all.flatMap((children) => (children ? [html("p", { class: "alert" }, ...children)] : []));
}

/**
 * @param {string[]} names
 * @param {(more: Given) => void} refine
 */
function askFor(names, refine) {
  const fields = names.map((name) => html("label", {}, name, html("input", { type: "text", name })));
  const form = html(
    "form",
    { class: "stack", autocomplete: "off" },
    html("p", {}, `The limit depends on ${names.join(" and ")}. Leave blank what the client does not send.`),
    html("div", { class: "fields" }, ...fields, html("button", {}, "Show the limit")),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const given = filledIn(form);
    refine(Object.fromEntries(names.map((name) => [name, given[name] ?? null])));
  });
  return form;
}

/** @param {CustomerCounter} counter */
function limitSources({ source, needs, policy_limit, override_when, adjustments, currency }) {
  const origin = override_when ? `the override for when ${override_when}` : "the rule";
  const ofPolicy = source === "own_limit" || needs.length ? [] : [html("li", {}, `limit of ${amount(policy_limit, currency)} from ${origin}`)];
  return [...ofPolicy, ...adjustments.map((it) => html("li", {}, `${effect(it)}, ${terms(it)} `, endButton(it)))];
}

/** @param {CustomerCounter} counter */
function refusalsTable({ refusals, currency }) {
  if (!refusals.length) return html("p", { class: "note" }, "This node remembers no refusal.");
  const rows = refusals.map(({ first, last, count, reason, shadow, used, limit }) => {
    const why = `${REASONS[reason] ?? reason}, at ${amount(used, currency)} of ${amount(limit, currency)}${shadow ? ", in shadow" : ""}`;
    return row(timeRange(first, last), figure(count), why);
  });
  const heads = ["Refused on this node", "Times", "Why"].map((head) => html("th", {}, head));
  return html("table", {}, html("thead", {}, html("tr", {}, ...heads)), html("tbody", {}, ...rows));
}
