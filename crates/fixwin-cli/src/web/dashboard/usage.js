// The form that downloads what each key used in a window.

import { html } from "../dom.js";
import { send, withQuery } from "./admin.js";
import { fields, form, input, select } from "./forms.js";
import { announce } from "./message.js";
import { card } from "./parts.js";
import { messageOf } from "./words.js";

/** @param {Service} service */
export function usageCard({ usage_rules }) {
  const controls = fields(
    select("Rule", "rule", usage_rules.map((name) => [name])),
    select("Window", "window", [["current"], ["previous"], ["instant", "at a time"]]),
    input("Your local time", "instant", { type: "datetime-local" }),
    select("Format", "format", [["csv", "CSV"], ["json", "JSON"]]),
    html("button", {}, "Download"),
  );
  const submit = (/** @type {Record<string, string>} */ answers) =>
    download(answers).then(
      (name) => announce(`Downloaded ${name}.`),
      (error) => announce(`Nothing was downloaded: ${messageOf(error)}`),
    );
  return usage_rules.length > 0 && card("Usage", form(submit, controls));
}

/**
 * A plain link could not carry the token. Gives the file's name, which has its window.
 * @param {Record<string, string>} answers
 */
async function download({ rule, window, instant, format }) {
  if (window === "instant" && !instant) throw new Error("give a time in the window.");
  const response = await send(withQuery("v1/usage", { rule, format, window: window === "instant" ? new Date(instant).toISOString() : window }));
  const name = /filename="(.*)"/.exec(response.headers.get("content-disposition") ?? "")?.[1] ?? `usage.${format}`;
  const href = URL.createObjectURL(await response.blob());
  html("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
  return name;
}
