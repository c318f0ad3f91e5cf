// The form that names a customer.

import { find, html } from "../dom.js";
import { block, changeButton } from "./actions.js";
import { lookUp } from "./customer.js";
import { ask } from "./dialog.js";
import { fields, filledIn, form, input, select, valueOf } from "./forms.js";
import { announce } from "./message.js";
import { card } from "./parts.js";
import { isDigest } from "./words.js";

const FIRST_FIELDS = 5;

/** @type {Set<string>} It only grows, so that a new policy never takes away what is typed. */
const names = new Set();

/** @param {Service} service */
export function searchCard({ key_attributes, policy_attributes }) {
  for (const name of key_attributes.slice(0, FIRST_FIELDS)) names.add(name);
  const others = [...new Set([...key_attributes, ...policy_attributes, "ip"])].filter((name) => !names.has(name));
  const controls = fields(
    html("span", { id: "key-fields" }, ...[...names].map(field)),
    others.length > 0 && select("Another attribute", "", [["", "Add…"], ...others.map((name) => [name])], { oninput: addField }),
    html("button", { class: "primary" }, "Look up"),
    changeButton("Block…", askToBlock),
  );
  return card("Look up a customer", form(submit, controls));
}

/** @param {string} name */
const field = (name) => input(name, name);

const typed = () => filledIn(find("#key-fields", Element));

/** @param {Event} event */
function addField(event) {
  const name = valueOf(event);
  /** @type {HTMLSelectElement} */ (event.target).value = "";
  if (names.has(name)) return;
  names.add(name);
  find("#key-fields", Element).appendChild(field(name)).focus();
}

function submit() {
  const attributes = typed();
  // An IPv6 client is listed as its network, and any address in that has the same key.
  if (attributes.ip?.includes(":")) attributes.ip = attributes.ip.replace(/\/\d+$/, "");
  lookUp({ attributes });
}

function askToBlock() {
  const values = Object.values(typed());
  if (!values.length) announce("Fill in the attributes of the requests to block.");
  else if (values.some(isDigest)) announce("A block needs the value itself, and not its digest.");
  else ask(block(typed()));
}
