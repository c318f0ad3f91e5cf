// Building elements. Text always goes in as text, never as markup.

/** @typedef {Record<string, string | number | ((event: Event) => unknown)>} Attributes A function is a handler, such as `onclick`. */
/** @typedef {Node | string | false | null | undefined} Child One that is false or missing is left out. */

/**
 * The element that `selector` finds, which must be of `type`.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * @param {string} selector
 * @param {Child[]} children
 */
export function fill(selector, ...children) {
  find(selector, Element).replaceChildren(...present(children));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * A table row whose first cell is its heading.
 * @param {Child} heading
 * @param {Child[]} cells
 */
export function row(heading, ...cells) {
  return html("tr", {}, html("th", { scope: "row" }, heading), ...cells.map((cell) => html("td", {}, cell)));
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else element.setAttribute(name, String(value));
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
const present = (children) => children.flatMap((child) => child || []);
