// Who changed what: the view, and the table that a customer's page has too.

import { html } from "../dom.js";
import { here } from "./address.js";
import { fields, ruleFilter, textFilter } from "./forms.js";
import { pagedTable } from "./pager.js";
import { card, note, subject } from "./parts.js";
import { readCostly } from "./refresh.js";
import { thisVisit } from "./visit.js";
import { amount, capitalized, effect, summary, time } from "./words.js";

/** @type {View} */
export async function auditView(service) {
  const changes = await changesTable({ rule: here().parameters.rule, by: thisVisit().typed.by });
  return [fields(textFilter("Token's name", "by"), ruleFilter(service)), card("Changes", ...changes)];
}

/** @param {Record<string, string | undefined>} filters */
export async function changesTable(filters) {
  const rowsOf = (/** @type {AuditPage} */ { changes }) => changes.map(row);
  return [html("div", { class: "stack changes" }, ...(await pagedTable({ path: "v1/audit", filters, read: readCostly, heads: ["By", "For", "Change"], rowsOf })))];
}

/** @param {Change} change */
function row(change) {
  const block = change.action === "reset" ? null : (change.after ?? change.before)?.block;
  const [what, before] = describe(change);
  return {
    id: `${change.time} ${change.rule} ${change.key} ${what}`,
    cells: [[change.by, note(time(change.time))], subject(change, block), [what, before && note(`Before: ${before}`)]],
  };
}

/**
 * What was done, and the value before.
 * @param {Change} change
 */
function describe({ action, before, after }) {
  if (action === "reset") {
    const was = [before.used && `${amount(before.used, before.currency)} used`, before.ban && summary(before.ban)];
    return ["Reset", was.filter(Boolean).join("; ")];
  }
  const what = after ? capitalized(summary(after)) : before && `Ended the ${effect(before)}`;
  return [action === "set_limits" ? `${what}, by a sync` : what, before && summary(before)];
}
