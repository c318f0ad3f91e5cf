// The view of one customer.

import { html } from "../dom.js";
import { block, changeButton, endButton } from "./actions.js";
import { addressOfCustomer, customerHere } from "./address.js";
import { read } from "./admin.js";
import { changesTable } from "./audit.js";
import { counterCard } from "./counter.js";
import { daysChart } from "./days.js";
import { ask } from "./dialog.js";
import { fields, form, input } from "./forms.js";
import { announce, dismiss } from "./message.js";
import { button, card, namedCard, note, warning } from "./parts.js";
import { refresh } from "./refresh.js";
import { thisVisit } from "./visit.js";
import { isDigest, messageOf, term, whom } from "./words.js";

/** A part of a key may find many. Only the first get their days and changes, which are costly. */
const DETAILED_KEYS = 3;

let lookUps = 0;

/**
 * Opens the page of a customer. What was typed may be a secret, so the node says what the address is.
 * @param {CustomerQuery} query
 * @param {boolean} [isSamePage] whether it only says more about the customer that is open
 */
export async function lookUp(query, isSamePage = false) {
  const [turn, visit] = [++lookUps, thisVisit()];
  /** @type {Customer | void} */
  const customer = await read("v1/customer", query).catch((error) => announce(messageOf(error)));
  if (!customer || turn !== lookUps || visit !== thisVisit()) return;
  history[isSamePage ? "replaceState" : "pushState"](null, "", addressOfCustomer(customer.address));
  thisVisit().query = query;
  dismiss();
  if (isSamePage) refresh();
  else dispatchEvent(new PopStateEvent("popstate"));
}

/** @type {View} */
export async function customerView(service) {
  const query = thisVisit().query ?? customerHere();
  /** @type {Customer} */
  const customer = await read("v1/customer", query);
  const labels = new Map(customer.counters.flatMap(({ key, label }) => (key ? [[key, label]] : [])));
  const detailed = [...labels.keys()].slice(0, DETAILED_KEYS);
  const counters = customer.counters.map(async (counter) => {
    const hasDays = counter.has_history && (!counter.key || detailed.includes(counter.key));
    return counterCard(counter, query, hasDays ? await daysChart(counter, query) : []);
  });
  const changes = detailed.map(async (key) => card(`Changes to ${labels.get(key)}`, ...(await changesTable({ key }))));
  return [
    headCard(customer, query, [...labels.values()], service),
    ...(await Promise.all([...counters, ...changes])),
    customer.more > 0 && note(`${customer.more} more counters are not shown.`),
  ];
}

/**
 * @param {Customer} customer
 * @param {CustomerQuery} query
 * @param {string[]} labels those of its keys
 * @param {Service} service
 */
function headCard(customer, query, labels, { key_attributes }) {
  const known = Object.entries({ ...customer.address.attributes, ...query.attributes });
  const isByDigest = [...known.map(([, value]) => value ?? ""), ...(query.key ? labels.flatMap((label) => label.split(" ")) : [])].some(isDigest);
  const values = known.flatMap(([name, value]) => (value && key_attributes.includes(name) ? [[name, value]] : []));
  const shown = Object.entries(customer.address.attributes).map(([name, value]) => (value ? `${name}: ${value}` : `no ${name}`));
  const buttons = fields(
    // There is no clipboard where the page is served over plain HTTP.
    navigator.clipboard && button("Copy address", copyAddress),
    !isByDigest && !customer.block && values.length > 0 && changeButton("Block…", () => ask(block(Object.fromEntries(values)))),
  );
  const shortest = labels.toSorted((a, b) => a.length - b.length)[0];
  return namedCard(
    "Customer",
    html("div", { class: "bar" }, html("div", {}, html("h2", { class: "name" }, shortest ?? "Customer"), note(shown.join(" · "))), buttons),
    customer.exempt && warning("Exempt: no rule or block applies to these requests."),
    customer.block && warning(`Blocked: ${whom(customer.block)}, ${term(customer.block)}. `, customer.block.note && `(${customer.block.note}) `, endButton(customer.block)),
    !labels.length && !customer.partly_named.length && note("No rule counts by just these attributes."),
    isByDigest && note("To see blocks and exemptions on a value that is shown as a digest, look up the value itself."),
    askForMore(customer, query),
  );
}

function copyAddress() {
  navigator.clipboard.writeText(location.href).then(
    () => announce("Copied. The address holds no secret."),
    (error) => announce(messageOf(error)),
  );
}

/**
 * Asks for the attributes that a limit depends on, and for the rest of keys that are given in part.
 * @param {Customer} customer
 * @param {CustomerQuery} query
 */
function askForMore({ counters, partly_named }, query) {
  const deciding = [...new Set(counters.flatMap(({ needs }) => needs))];
  const names = [...new Set([...deciding, ...partly_named.flatMap(({ needs }) => needs)])];
  const reasons = [
    deciding.length > 0 && `The limit depends on ${deciding.join(" and ")}; leave blank what the customer does not send.`,
    ...partly_named.map(({ rule, needs }) => `${rule} also counts by ${needs.join(" and ")}, so only its keys that were refused lately are below.`),
  ];
  const notSent = Object.fromEntries(deciding.map((name) => [name, null]));
  const submit = (/** @type {Record<string, string>} */ answers) => lookUp({ ...query, attributes: { ...query.attributes, ...notSent, ...answers } }, true);
  return names.length > 0 && form(submit, ...reasons.map((reason) => reason && note(reason)), fields(...names.map((name) => input(name, name)), html("button", {}, "Show")));
}
