// Forms, their fields, and the filters of lists.

import { html } from "../dom.js";
import { addressOf, here } from "./address.js";
import { refresh } from "./refresh.js";
import { thisVisit } from "./visit.js";

/** @typedef {import("../dom.js").Attributes} Attributes */

/**
 * @param {(answers: Record<string, string>) => unknown} submit
 * @param {Child[]} children
 */
export function form(submit, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit(filledIn(/** @type {HTMLFormElement} */ (event.target)));
  };
  return html("form", { class: "stack", autocomplete: "off", onsubmit }, ...children);
}

/** @param {Child[]} children */
export const fields = (...children) => html("div", { class: "fields" }, ...children);

/**
 * @param {string} label
 * @param {string} name
 * @param {Attributes} [attributes]
 */
export function input(label, name, attributes) {
  // A field's `name` would hide the form's property of that name, and an attribute may be called anything.
  return html("label", { "data-id": name }, label, html("input", { type: "text", "data-name": name, spellcheck: "false", ...attributes }));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string[][]} options each a value, and its text if that differs
 * @param {{ chosen?: string, oninput?: (event: Event) => unknown }} [settings]
 */
export function select(label, name, options, { chosen, ...handlers } = {}) {
  const option = (/** @type {string[]} */ [value, text = value]) => html("option", { value, "data-id": value, ...(value === chosen && { selected: "" }) }, text);
  return html("label", { "data-id": name }, label, html("select", { "data-name": name, ...handlers }, ...options.map(option)));
}

/** @param {Event} event */
export const valueOf = (event) => /** @type {HTMLInputElement} */ (event.target).value;

/**
 * The fields that are not blank, by name.
 * @param {Element} within
 * @returns {Record<string, string>}
 */
export function filledIn(within) {
  const all = /** @type {NodeListOf<HTMLInputElement>} */ (within.querySelectorAll("[data-name]"));
  return Object.fromEntries([...all].map(({ dataset, value }) => [dataset.name, value.trim()]).filter(([, value]) => value));
}

/**
 * A choice that is a parameter of the address.
 * @param {string} label
 * @param {string} name
 * @param {string[][]} options
 */
export function choiceFilter(label, name, options) {
  const { view, parameters } = here();
  const oninput = (/** @type {Event} */ event) => {
    history.replaceState(history.state, "", addressOf(view, { ...here().parameters, [name]: valueOf(event) }));
    refresh();
  };
  return select(label, name, options, { chosen: parameters[name], oninput });
}

/** @param {Service} service */
export function ruleFilter({ rules }) {
  // The address may name a rule that is gone, or that is not among the busiest.
  const names = new Set([...rules.map(({ name }) => name), here().parameters.rule ?? ""].sort());
  names.delete("");
  return choiceFilter("Rule", "rule", [["", "All"], ...[...names].map((name) => [name])]);
}

/**
 * Text that may be a secret, and so is kept with the visit.
 * @param {string} label
 * @param {string} name
 */
export function textFilter(label, name) {
  const { typed } = thisVisit();
  const oninput = (/** @type {Event} */ event) => {
    typed[name] = valueOf(event).trim();
    refresh();
  };
  return input(label, name, { value: typed[name] ?? "", autocomplete: "off", oninput });
}
