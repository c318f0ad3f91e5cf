// The form that looks up and resets one key.

import { fill, find, html } from "../dom.js";
import { figure } from "../format.js";
import { call } from "./admin.js";

const form = find("#counter", HTMLFormElement);
const choice = find("[name=rule]", HTMLSelectElement);
/** @type {Map<string, string[]>} */
let keyNames = new Map();

/** @param {RuleData[]} rules */
export function offerRules(rules) {
  const fresh = new Map(rules.flatMap(({ name, per }) => (per ? [[name, per]] : [])));
  // Rebuilding the form would lose what is being typed.
  if (JSON.stringify([...fresh].sort()) === JSON.stringify([...keyNames].sort())) return;
  keyNames = fresh;
  choice.replaceChildren(...[...keyNames.keys()].map((name) => html("option", {}, name)));
  offerFields();
}

function offerFields() {
  const names = keyNames.get(choice.value) ?? [];
  fill("#key-fields", ...names.map((name) => html("label", {}, name, html("input", { type: "text", name }))));
}

/**
 * @param {string} action `lookup` or `reset`
 * @param {{ rule: string, key?: string, attributes?: Record<string, string> }} counter
 */
export async function act(action, counter) {
  try {
    if (action === "reset") await call("v1/reset", counter);
    /** @type {CounterState} */
    const { used, limit, remaining, reset } = await call("v1/lookup", counter);
    const time = new Date(reset * 1000).toLocaleString();
    const state = `${figure(used)} of ${figure(limit)} used, and ${figure(remaining)} left until ${time}.`;
    fill("#counter-state", `${action === "reset" ? "Reset. " : ""}${counter.rule}: ${state}`);
  } catch (error) {
    fill("#counter-state", html("span", { class: "error" }, error instanceof Error ? error.message : String(error)));
  }
  find("#counter-state", Element).scrollIntoView({ block: "nearest" });
}

choice.addEventListener("change", offerFields);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const attributes = Object.fromEntries([...form.querySelectorAll("input")].map(({ name, value }) => [name, value]));
  act(event.submitter?.getAttribute("value") ?? "lookup", { rule: choice.value, attributes });
});
