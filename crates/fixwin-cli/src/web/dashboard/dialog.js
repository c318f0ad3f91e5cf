// The dialog that confirms a change. Each is an element of its own, so that a late answer touches no other.

import { html } from "../dom.js";
import { NoAnswer, Rejection, randomId } from "./admin.js";
import { fields, form } from "./forms.js";
import { announce, dismiss } from "./message.js";
import { button } from "./parts.js";
import { refresh } from "./refresh.js";
import { rememberFocus } from "./update.js";
import { messageOf } from "./words.js";

const ORDER_WAS_USED = 422;

export const closeDialog = () => document.querySelector("dialog")?.close();

/** @param {Action} action */
export function ask({ question, consequence, verb, fields: inputs = [], run }) {
  const [order, restoreFocus] = [randomId(), rememberFocus()];
  const error = html("p", { class: "error", role: "alert" });
  // The second click of a double click may land on the dialog that the first one opened.
  const confirm = html("button", { class: "primary", onclick: (event) => /** @type {MouseEvent} */ (event).detail < 2 }, verb);
  const cancel = button("Cancel", () => dialog.close(), inputs.length ? {} : { autofocus: "" });
  const content = [html("h2", {}, question), html("p", { id: order }, consequence), fields(...inputs), error, fields(confirm, cancel)];
  const dialog = html("dialog", { "aria-label": question, "aria-describedby": order }, form(submit, ...content));

  /** @param {Record<string, string>} answers */
  async function submit(answers) {
    // A `disabled` button would lose the focus.
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = "true";
    error.replaceChildren();
    try {
      const outcome = await run(answers, order);
      dialog.close();
      announce(outcome);
    } catch (cause) {
      if (dialog.open) error.append(explain(cause));
      else announce(`${question} ${explain(cause)}`);
    }
    confirm.ariaDisabled = null;
    // Even a try that failed may have had an effect.
    refresh();
  }

  dialog.addEventListener("close", () => {
    dialog.remove();
    restoreFocus();
  });
  dismiss();
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {unknown} error */
function explain(error) {
  if (error instanceof NoAnswer) return "The node did not answer, so the change may or may not have been made.";
  if (error instanceof Rejection && error.status === ORDER_WAS_USED) return "The first try was made, with the values that it had. Cancel to see it.";
  return messageOf(error);
}
