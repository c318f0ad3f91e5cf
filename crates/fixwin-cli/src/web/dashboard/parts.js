// The small pieces that the views are made of.

import { html } from "../dom.js";
import { addressOfCustomer } from "./address.js";
import { Rejection } from "./admin.js";
import { condition } from "./words.js";

/**
 * It can take the focus, for when a button in it goes away.
 * @param {string} title
 * @param {Child[]} children
 */
export const card = (title, ...children) => namedCard(title, html("h2", {}, title), ...children);

/**
 * A card that brings its own heading.
 * @param {string} name
 * @param {Child[]} children
 */
export const namedCard = (name, ...children) => html("section", { class: "card", "aria-label": name, "data-id": name, tabindex: -1 }, ...children);

/** @param {Child[]} children */
export const columns = (...children) => html("div", { class: "columns" }, ...children);

/** @param {Child[]} children */
export const note = (...children) => html("p", { class: "note" }, ...children);

/** @param {Child[]} children */
export const warning = (...children) => html("p", { class: "warning" }, ...children);

/**
 * @param {string} text
 * @param {() => unknown} onclick
 * @param {import("../dom.js").Attributes} [attributes]
 */
export const button = (text, onclick, attributes) => html("button", { type: "button", "data-id": text, onclick, ...attributes }, text);

/** @param {Record<string, Child>} values by their names. One that is missing is left out. */
export function figures(values) {
  const figure = (/** @type {[string, Child]} */ [name, value]) => value && html("div", { "data-id": name }, html("dt", {}, name), html("dd", {}, value));
  return html("dl", { class: "figures" }, ...Object.entries(values).map(figure));
}

/**
 * How much of a limit is used. The figures are always beside it, so a screen reader skips it.
 * @param {Amount | bigint} used
 * @param {Amount} limit
 */
export function meter(used, limit) {
  const share = limit === "0" ? 1 : Number(used) / Number(limit);
  return html("progress", { class: share >= 1 ? "full" : share >= 0.8 ? "near" : "", value: share, "aria-hidden": "true" });
}

/**
 * @param {string[]} heads
 * @param {{ id: string, cells: Child[][] }[]} rows The first cell of each is its heading.
 */
export function table(heads, rows) {
  const row = (/** @type {(typeof rows)[0]} */ { id, cells: [heading, ...others] }) =>
    html("tr", { "data-id": id }, html("th", { scope: "row" }, ...heading), ...others.map((cell) => html("td", {}, ...cell)));
  const head = html("tr", {}, ...heads.map((text) => html("th", { scope: "col" }, text)));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows.map(row)));
}

/**
 * A link to the page of a listed key.
 * @param {{ rule: string | null, key: string | null, label: string | null }} listed
 */
export const keyLink = ({ rule, key, label }) => html("a", { class: "key", href: addressOfCustomer({ rule, key, attributes: {} }) }, label || "everybody");

/**
 * The cell that says whom an adjustment or a change is for.
 * @param {Parameters<typeof keyLink>[0]} listed
 * @param {Adjustment["block"]} [block]
 */
export const subject = (listed, block) => (block ? [condition(block)] : [keyLink(listed), note(listed.rule)]);

/**
 * What `build` gives, or why the node turned it down, so that the rest of the page is still shown.
 * @param {() => Promise<Child[]>} build
 */
export function orRejection(build) {
  return build().catch((error) => {
    if (!(error instanceof Rejection)) throw error;
    return [html("p", { class: "error" }, error.message)];
  });
}
