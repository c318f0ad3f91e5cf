// What the dashboard's tests share: starting nodes, and doing what an operator does.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after } from "node:test";
import { scratchFolder, serve, startRedis } from "../server.js";
import { launch, stopAfter, visit } from "./browser.js";

export const PHONE = { viewport: { width: 360, height: 740 } };
export const HOSTILE = "<img src=x onerror=alert(1)>";

export const browser = await launch();
after(() => browser.close());

/** Starts a node. Its `statuses` and `checks` give the statuses of `count` requests. */
export async function start(t, policy, flags) {
  const node = await serve(policy, flags);
  stopAfter(t, browser, node.stop);
  async function statuses(count, path, body) {
    const all = [];
    while (all.length < count) all.push((await node.post(path, body)).status);
    return all;
  }
  return { ...node, statuses, checks: (count, attributes, cost) => statuses(count, "/v1/check", { attributes, cost }) };
}

export async function onRedis(t, port) {
  const redis = await startRedis(port);
  stopAfter(t, browser, redis.stop);
  // On a loaded machine, a slow answer must not pass for an outage.
  return { ...redis, flags: ["--store", redis.url, "--store-timeout", "2s"] };
}

/** Writes a file for `--admin-tokens`. Each token is `token-of-NAME`. */
export function tokensFile(roles, file = join(scratchFolder(), "tokens.yaml")) {
  writeFileSync(file, JSON.stringify(Object.entries(roles).map(([name, role]) => ({ name, role, token: `token-of-${name}` }))));
  return file;
}

/** The browser reports each call that is turned down, and the tests make many. */
export const open = (t, url, options) => visit(t, browser, url, { expected: /status of (40[0149]|410|422|503)/, ...options });

export async function logIn(page, token) {
  await page.getByLabel("Admin token").fill(token);
  await page.keyboard.press("Enter");
}

export const goTo = (page, view) => page.getByRole("navigation").getByRole("link", { name: view }).click();
export const card = (page, name) => page.getByRole("region", { name, exact: typeof name === "string" });
export const counter = (page, rule) => card(page, new RegExp(` under ${rule}$`));
export const field = (within, name) => within.locator(`[data-name="${name}"]`);
export const press = (within, name) => within.getByRole("button", { name }).click();
export const shows = (within, text) => within.getByText(text, { exact: typeof text === "string" }).first().waitFor();
export const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

export async function lookUp(page, attributes) {
  await goTo(page, "Customers");
  for (const [name, value] of Object.entries(attributes)) await field(page, name).fill(value);
  await page.keyboard.press("Enter");
}

/** Presses a button, fills in its dialog and confirms. Gives the question that was asked. */
export async function confirm(within, button, answers = {}) {
  const dialog = within.page().getByRole("dialog");
  await press(within, button);
  for (const [name, value] of Object.entries(answers)) await field(dialog, name).fill(value);
  const question = await dialog.getByRole("heading").textContent();
  await dialog.locator(".primary").click();
  return question;
}

/** As `confirm`, for a change that succeeds. Gives what the page said before and after. */
export async function act(within, button, answers) {
  return [await confirm(within, button, answers), await within.page().textContent("#message p")];
}
