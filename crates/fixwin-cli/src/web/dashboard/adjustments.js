// The view of the adjustments and bans that are in force.

import { html } from "../dom.js";
import { endButton } from "./actions.js";
import { here } from "./address.js";
import { read } from "./admin.js";
import { choiceFilter, fields, ruleFilter, textFilter } from "./forms.js";
import { pagedTable } from "./pager.js";
import { card, columns, note, subject } from "./parts.js";
import { thisVisit } from "./visit.js";
import { capitalized, effect, term } from "./words.js";

const KINDS = [["", "All"], ["limit", "Own limits"], ["extra", "Top-ups"], ["credit", "Credit"], ["starts_on", "Billing days"], ["block", "Blocks"], ["ban", "Bans"]];

/** @type {View} */
export async function adjustmentsView(service) {
  const { rule, kind } = here().parameters;
  const { search } = thisVisit().typed;
  const lists = await Promise.all([
    kind !== "ban" && list("Adjustments", { rule, kind, search }),
    (!kind || kind === "ban") && list("Bans", { rule, kind: "ban", search }),
  ]);
  return [fields(textFilter("Search keys and notes", "search"), ruleFilter(service), choiceFilter("Kind", "kind", KINDS)), columns(...lists)];
}

/**
 * @param {string} title
 * @param {Record<string, string | undefined>} filters
 */
async function list(title, filters) {
  const rowsOf = (/** @type {AdjustmentPage} */ { adjustments }) => adjustments.map(row);
  return card(title, ...(await pagedTable({ path: "v1/adjustments", filters, read, heads: ["For", "In force"], rowsOf })));
}

/** @param {Adjustment} adjustment */
function row(adjustment) {
  const what = html("div", {}, capitalized(effect(adjustment)), note(term(adjustment), adjustment.note && ` · ${adjustment.note}`));
  return { id: adjustment.id, cells: [subject(adjustment, adjustment.block), [html("div", { class: "with-button" }, what, endButton(adjustment))]] };
}
