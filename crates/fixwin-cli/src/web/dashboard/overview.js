// The view of the whole service.

import { html } from "../dom.js";
import { figure } from "../format.js";
import { nodesCard } from "./nodes.js";
import { card, columns, figures, note } from "./parts.js";
import { ruleCard } from "./rule.js";

/** @type {View} */
export async function overview(service) {
  const { rules, rule_count, now_ms } = service;
  return [
    columns(totalsCard(service), nodesCard(service)),
    columns(...rules.map((rule) => ruleCard(rule, now_ms))),
    rule_count > rules.length && note(`These are the ${rules.length} busiest of ${rule_count} rules.`),
  ];
}

/** @param {Service} service */
function totalsCard({ store, outage, allowed, refused, degraded, exempt, exempt_count, rules }) {
  const more = exempt_count > exempt.length ? `; and ${figure(exempt_count - exempt.length)} more` : "";
  return card(
    "Service",
    figures({
      Allowed: figure(allowed),
      Refused: figure(refused),
      "Decided without the store": degraded > 0 && figure(degraded),
      Store: `${store}, ${outage ? "down" : "up"}`,
    }),
    exempt.length > 0 && note(`Exempt from every rule: ${exempt.join("; ")}${more}.`),
    allowed + refused === 0 && html("div", {}, html("p", {}, "No request has come yet. Try one:"), html("pre", {}, curlLine(rules))),
  );
}

/** @param {RuleData[]} rules */
function curlLine(rules) {
  const url = (/** @type {string} */ path) => new URL(path, location.href);
  const quoted = (/** @type {object} */ body) => `'${JSON.stringify(body).replaceAll("'", "\\u0027")}'`;
  if (rules.some(({ per }) => !per)) {
    return `curl -d ${quoted({ domain: "DOMAIN", descriptors: [{ entries: [{ key: "KEY", value: "VALUE" }] }] })} ${url("json")}`;
  }
  const names = rules.find(({ per }) => per?.length)?.per ?? [];
  const attributes = Object.fromEntries(names.map((name) => [name, name === "ip" ? "192.0.2.1" : "test"]));
  return `curl -d ${quoted({ attributes })} ${url("v1/check")}`;
}
