// What came of the last thing that the operator did. It stays until the next.

import { fill, html } from "../dom.js";
import { button } from "./parts.js";
import { update } from "./update.js";

export const dismiss = () => update("#message", []);

/** @param {string} text */
export const announce = (text) => fill("#message", html("p", {}, text), button("Dismiss", dismiss));
