// The changes that an operator can make, and their buttons. Each is confirmed in a dialog that names its key.

import { post, read, remove } from "./admin.js";
import { ask } from "./dialog.js";
import { input, select } from "./forms.js";
import { button } from "./parts.js";
import { whyRefused } from "./standing.js";
import { capitalized, condition, effect, millionths, summary, term, whom } from "./words.js";

const WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

let mayWrite = false;

/** @param {Service["you"]["role"]} role */
export function setRole(role) {
  mayWrite = role === "write";
}

/**
 * Every button that changes something is made here, so that a `read` token sees none.
 * @param {Parameters<typeof button>} parts
 */
export const changeButton = (...parts) => mayWrite && button(...parts);

/**
 * @param {CustomerCounter} counter
 * @param {CustomerQuery} query the one that found it
 */
export function counterButtons(counter, query) {
  const actions = [
    // A top-up ends with the window, and a cap on requests in flight has none.
    !counter.concurrent && topUp,
    counter.takes_credit && grantCredit,
    setLimit,
    counter.billing_period && setBillingDay,
    reset,
  ];
  return actions.flatMap((make) => (make ? make(counter, query) : [])).map((action) => changeButton(`${action.verb}…`, () => ask(action)));
}

/** @param {Adjustment} adjustment */
export function endButton(adjustment) {
  const name = `the ${effect(adjustment)} for ${whom(adjustment)}`;
  /** @type {Partial<Record<Adjustment["kind"], string>>} */
  const consequences = { credit: "What is left of it is taken away.", starts_on: "The key returns to the rule's own day, and to that window's count." };
  const action = {
    question: `End ${name}?`,
    consequence: consequences[adjustment.kind] ?? `It would last ${term(adjustment)}.`,
    verb: "End",
    run: () => remove(`v1/adjustments/${adjustment.id}`).then(() => `Ended ${name}.`),
  };
  return changeButton("End…", () => ask(action), { "aria-label": `End ${name}`, "data-id": adjustment.id });
}

/**
 * @param {Record<string, string>} attributes
 * @returns {Action}
 */
export const block = (attributes) => ({
  question: `Block requests whose ${condition(attributes)}?`,
  consequence: "They get a 403, unless they are exempt.",
  verb: "Block",
  fields: [durationField(), noteField()],
  run: (answers, order) => adjust({ block: attributes, ...answers }, order),
});

/**
 * The digest picks the counter. The attributes only tell the node what to call it.
 * @param {CustomerCounter} counter
 * @param {CustomerQuery} query
 */
export const target = ({ rule, key }, { attributes }) => (key ? { rule, key, attributes } : { rule });

/** @typedef {(counter: CustomerCounter, query: CustomerQuery) => Action} CounterAction */

/** @type {CounterAction} */
function reset(counter, query) {
  const ofCount = counter.key ? "Its count goes to 0, and any ban is lifted." : "Every client shares this counter. Its count goes to 0 for all of them.";
  const ofSlots = "All its slots are freed. A request that a node is still serving takes its slot again within 5 s.";
  return {
    question: `Reset ${whom(counter)}?`,
    consequence: counter.concurrent ? ofSlots : ofCount,
    verb: "Reset",
    async run(_, order) {
      /** @type {{ message: string }} */
      const { message } = await post("v1/reset", target(counter, query), order);
      return `${whom(counter)}: ${message}.`;
    },
  };
}

/** @type {CounterAction} */
const topUp = (counter, query) => ({
  question: `Top up ${whom(counter)}?`,
  consequence: "The amount is added to its limit until this window ends.",
  verb: "Top up",
  fields: [amountField("Amount", 1, counter), noteField()],
  run: ({ amount, ...rest }, order) => adjustCounter(counter, query, { extra: unitsIn(amount, counter), ...rest }, order),
});

/** @type {CounterAction} */
const grantCredit = (counter, query) => ({
  question: `Grant credit to ${whom(counter)}?`,
  consequence: "Credit is drawn when the limit is used up, and lasts until it is spent.",
  verb: "Grant credit",
  fields: [amountField("Amount", 1, counter), noteField()],
  run: ({ amount, ...rest }, order) => adjustCounter(counter, query, { credit: unitsIn(amount, counter), ...rest }, order),
});

/** @type {CounterAction} */
const setLimit = (counter, query) => ({
  question: `Set the limit of ${whom(counter)}?`,
  consequence: "It takes the place of the policy's limit. If you say for how long, the lasting limit returns afterwards.",
  verb: "Set limit",
  fields: [amountField(counter.concurrent ? "Requests at once" : "Limit", 0, counter), durationField(), noteField()],
  run: ({ amount, ...rest }, order) => adjustCounter(counter, query, { limit: unitsIn(amount, counter), ...rest }, order),
});

/** @type {CounterAction} */
function setBillingDay(counter, query) {
  const isWeekly = counter.billing_period === "week";
  const weekdays = WEEKDAYS.map((day) => [day, capitalized(day)]);
  return {
    question: `Set the billing day of ${whom(counter)}?`,
    consequence: "A new day starts a new count at once. What it has used stays in the export.",
    verb: "Set billing day",
    fields: [isWeekly ? select("Weekday", "day", weekdays) : input("Day of the month", "day", { type: "number", min: 1, max: 31, required: "" }), noteField()],
    run: ({ day, ...rest }, order) => adjustCounter(counter, query, { starts_on: isWeekly ? day : Number(day), ...rest }, order),
  };
}

/**
 * @param {object} body
 * @param {string} order
 */
async function adjust(body, order) {
  /** @type {Adjustment} */
  const made = await post("v1/adjustments", body, order);
  return `In force for ${whom(made)}: ${summary(made)}.`;
}

/**
 * As `adjust`, and it says if the key is refused even so.
 * @param {CustomerCounter} counter
 * @param {CustomerQuery} query
 * @param {object} change
 * @param {string} order
 */
async function adjustCounter(counter, query, change, order) {
  const outcome = await adjust({ ...target(counter, query), ...change }, order);
  // The change is made, whatever becomes of this look.
  const reason = await read("v1/customer", query).then((customer) => whyRefused(customer, counter.key), () => undefined);
  return reason ? `${outcome} The key is still refused: ${reason}.` : outcome;
}

/**
 * @param {string} text what was typed into an `amountField`
 * @param {CustomerCounter} counter
 */
const unitsIn = (text, { currency }) => (currency ? millionths(text, currency) : Number(text));

/**
 * @param {string} label
 * @param {number} min
 * @param {CustomerCounter} counter
 */
const amountField = (label, min, { currency }) => input(label, "amount", { required: "", ...(currency ? { placeholder: `50 ${currency}` } : { type: "number", min }) });

const durationField = () => input("For how long (optional)", "for", { placeholder: "30d" });
const noteField = () => input("Note (optional)", "note");
