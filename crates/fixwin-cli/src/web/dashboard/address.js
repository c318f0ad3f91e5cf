// The page's address, such as `#/audit?rule=monthly`. Nothing that is typed goes into it as it is.

import { withQuery } from "./admin.js";

const ATTRIBUTE = "with.";

/** The name of the view that the address is of, and its parameters. */
export function here() {
  const [, view = "", query] = /^#\/(\w*)\??(.*)/.exec(location.hash) ?? [];
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * @param {string} view
 * @param {Record<string, string | null | undefined>} [parameters]
 */
export const addressOf = (view, parameters = {}) => withQuery(`#/${view}`, parameters);

/** @param {CustomerQuery} query one with no secret */
export function addressOfCustomer({ rule, key, attributes }) {
  const parameters = new URLSearchParams({ ...(rule && { rule }), ...(key && { key }) });
  for (const [name, value] of Object.entries(attributes)) parameters.set(ATTRIBUTE + name, value ?? "");
  return `#/customer?${parameters}`;
}

/** @returns {CustomerQuery} */
export function customerHere() {
  const { rule, key, ...others } = here().parameters;
  const given = Object.entries(others).filter(([name]) => name.startsWith(ATTRIBUTE));
  return { rule, key, attributes: Object.fromEntries(given.map(([name, value]) => [name.slice(ATTRIBUTE.length), value || null])) };
}
