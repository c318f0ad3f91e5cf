// The changes that an operator can make. Each is first confirmed in a dialog that names its key.

import { fill, find, html } from "../dom.js";
import { NoAnswer, call } from "./admin.js";
import { condition, effect, messageOf, millionths, terms, whom } from "./words.js";

/** Fires `change` after each attempt at a change, since even one that failed may have had an effect. */
export const changes = new EventTarget();

const dialog = find("dialog", HTMLDialogElement);
const form = find("dialog form", HTMLFormElement);
const confirm = find("#confirm", HTMLButtonElement);
const cancel = find("#cancel", HTMLButtonElement);

/**
 * @param {CustomerCounter} counter
 * @param {CustomerQuery["attributes"]} attributes
 */
export function reset(counter, attributes) {
  const ofCount = counter.key ? "Its count goes to 0, and any ban is lifted." : "Every client shares this counter. Its count goes to 0 for all of them.";
  const ofSlots = "All its slots are freed. A request that a node is still serving takes its slot again within 5 s.";
  ask({
    question: `Reset ${whom(counter)}?`,
    consequence: counter.concurrent ? ofSlots : ofCount,
    verb: "Reset",
    async run() {
      /** @type {{ message: string }} */
      const { message } = await call("POST", "v1/reset", address(counter, attributes));
      return `${whom(counter)}: ${message}.`;
    },
  });
}

/**
 * @param {CustomerCounter} counter
 * @param {CustomerQuery["attributes"]} attributes
 */
export function topUp(counter, attributes) {
  ask({
    question: `Top up ${whom(counter)}?`,
    consequence: "The amount is added to its limit until this window ends.",
    verb: "Top up",
    fields: [amountField("Amount", 1, counter), noteField()],
    run({ amount, ...rest }) {
      const extra = unitsIn(amount, counter);
      if (!extra) throw new Error("A top-up must be more than 0.");
      return adjust({ ...address(counter, attributes), extra, ...rest });
    },
  });
}

/**
 * @param {CustomerCounter} counter
 * @param {CustomerQuery["attributes"]} attributes
 */
export function setLimit(counter, attributes) {
  ask({
    question: `Set the limit of ${whom(counter)}?`,
    consequence: "It takes the place of the policy's limit, and of any earlier limit of its own.",
    verb: "Set limit",
    fields: [amountField(counter.concurrent ? "Requests at once" : "Limit", 0, counter), durationField(), noteField()],
    run: ({ amount, ...rest }) => adjust({ ...address(counter, attributes), limit: unitsIn(amount, counter), ...rest }),
  });
}

/** @param {Record<string, string>} attributes */
export function block(attributes) {
  ask({
    question: `Block requests whose ${condition(attributes)}?`,
    consequence: "They get a 403, unless they are exempt.",
    verb: "Block",
    fields: [durationField(), noteField()],
    run: (answers) => adjust({ block: attributes, ...answers }),
  });
}

/** @param {Adjustment} adjustment */
export function end(adjustment) {
  const name = `the ${effect(adjustment)} for ${whom(adjustment)}`;
  ask({
    question: `End ${name}?`,
    consequence: `It would last ${terms(adjustment)}.`,
    verb: "End",
    run: () => call("DELETE", `v1/adjustments/${adjustment.id}`).then(() => `Ended ${name}.`),
  });
}

/**
 * A button that ends `adjustment`.
 * @param {Adjustment} adjustment
 */
export function endButton(adjustment) {
  const label = `End the ${effect(adjustment)} for ${whom(adjustment)}`;
  return html("button", { type: "button", "data-end": JSON.stringify(adjustment), "aria-label": label }, "End…");
}

/**
 * Says what happened, until it is dismissed or something else happens.
 * @param {string} text
 */
export function announce(text) {
  const dismiss = html("button", { type: "button" }, "Dismiss");
  dismiss.addEventListener("click", () => fill("#outcome"));
  fill("#outcome", html("p", {}, text), dismiss);
}

/**
 * The digest picks the counter. The attributes only tell the node what to call it.
 * @param {CustomerCounter} counter
 * @param {CustomerQuery["attributes"]} attributes
 */
const address = ({ rule, key }, attributes) => (key ? { rule, key, attributes } : { rule });

/** @param {object} body */
async function adjust(body) {
  /** @type {Adjustment} */
  const made = await call("POST", "v1/adjustments", body);
  return `In force: ${effect(made)} for ${whom(made)}, ${terms(made)}.`;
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
function amountField(label, min, { currency }) {
  const common = { name: "amount", required: "" };
  return html("label", {}, label, html("input", currency ? { type: "text", placeholder: `50 ${currency}`, ...common } : { type: "number", min, ...common }));
}

const durationField = () => html("label", {}, "For how long (optional)", html("input", { type: "text", name: "for", placeholder: "30d" }));
const noteField = () => html("label", {}, "Note (optional)", html("input", { type: "text", name: "note" }));

/** @param {Action} action */
function ask({ question, consequence, verb, fields = [], run }) {
  fill("#question", question);
  fill("#consequence", consequence);
  fill("#answers", ...fields);
  fill("#refusal");
  fill("#confirm", verb);
  fill("#outcome");
  form.onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      announce(await run(filledIn(form)));
      dialog.close();
    } catch (error) {
      const message = error instanceof NoAnswer ? "The node did not answer, so the change may or may not have been made." : messageOf(error);
      if (dialog.open) fill("#refusal", message);
      else announce(message);
    }
    confirm.disabled = false;
    changes.dispatchEvent(new Event("change"));
  };
  dialog.showModal();
  if (!fields.length) cancel.focus();
}

/**
 * The inputs of a form that are not blank, by name.
 * @param {HTMLFormElement} form
 */
export function filledIn(form) {
  const entries = [...form.querySelectorAll("input")].map(({ name, value }) => [name, value.trim()]);
  return /** @type {Record<string, string>} */ (Object.fromEntries(entries.filter(([, value]) => value)));
}

cancel.addEventListener("click", () => dialog.close());
// The second click of a double click may land on the dialog that the first one opened.
confirm.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.end) end(JSON.parse(target.dataset.end));
});
