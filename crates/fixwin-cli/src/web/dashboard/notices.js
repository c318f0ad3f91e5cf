// What is wrong with the service. Every view shows it.

import { html } from "../dom.js";
import { troubles } from "./nodes.js";
import { warning } from "./parts.js";

const IN_AN_OUTAGE = {
  local: "each node goes on counting by itself, so several nodes may together allow more than a limit",
  allow: "requests are allowed, and not counted",
  refuse: "requests are refused",
};

/** @param {Service} service */
export function notices({ outage, on_store_error, reload_errors, nodes }) {
  const troubled = nodes.slice(1).filter((node) => troubles(node, nodes[0]).length);
  return [
    outage && warning(`The store is down. Until it is back, ${IN_AN_OUTAGE[on_store_error]}, unless a rule says otherwise. The cause: ${outage}`),
    ...reload_errors.map((error) => html("div", { class: "warning" }, "A changed file did not load, so the old one is still in force.", html("pre", {}, error))),
    troubled.length > 0 && warning(troubled.map((node) => `Node ${node.name} ${troubles(node, nodes[0]).join(" and ")}.`).join(" ")),
  ];
}
