// Changing only what differs, so that the focus, a selection, typed text and a click survive a refresh.

import { find, html } from "../dom.js";

const HANDLERS = ["onclick", "onsubmit", "oninput"];

/**
 * An element is reused for one of the same tag and `data-id`, or without an id, of the same class.
 * @param {string} selector
 * @param {Child[]} children
 * @param {boolean} [isSteady] whether the rows under the pointer keep their places
 */
export function update(selector, children, isSteady = false) {
  const restoreFocus = rememberFocus();
  // On a touch screen, what was last touched counts as hovered.
  patchChildren(find(selector, Element), html("div", {}, ...children), isSteady && matchMedia("(hover: hover)").matches);
  restoreFocus();
}

/** Gives a function that, if the focus is lost by then, puts it back or on what was around it. */
export function rememberFocus() {
  /** @type {HTMLElement[]} */
  const places = [];
  for (let at = document.activeElement; at instanceof HTMLElement; at = at.parentElement?.closest("[tabindex]") ?? null) places.push(at);
  return () => {
    if (document.activeElement === document.body) places.find((place) => place.isConnected)?.focus({ preventScroll: true });
  };
}

/**
 * @param {Element} old
 * @param {Element} fresh
 * @param {boolean} isSteady
 */
function patchChildren(old, fresh, isSteady) {
  const spare = new Set(old.childNodes);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = takeMatch(spare, child);
    if (match) patch(match, child, isSteady);
    return match ?? child;
  });
  if (isSteady && old.matches("tbody:hover:has(a, button)")) return;
  for (const surplus of spare) surplus.remove();
  let next = old.firstChild;
  for (const child of wanted) {
    // To move a node would drop its focus and selection, so the others move around it.
    if (child === next || isInUse(child)) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

/**
 * @param {Set<ChildNode>} spare
 * @param {Node} fresh
 */
function takeMatch(spare, fresh) {
  const wanted = identity(fresh);
  for (const node of spare) if (identity(node) === wanted && spare.delete(node)) return node;
}

/** @param {Node} node */
const identity = (node) => (node instanceof Element ? `${node.tagName} ${node.getAttribute("data-id") ?? node.getAttribute("class")}` : "");

/** @param {Node} node */
const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);

/**
 * @param {Node} old
 * @param {Node} fresh
 * @param {boolean} isSteady
 */
function patch(old, fresh, isSteady) {
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(fresh, name));
    patchChildren(old, fresh, isSteady);
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
}
