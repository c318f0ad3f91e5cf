// The dashboard's frame and its overview, on one node.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { fitsItsWidth } from "./browser.js";
import { HOSTILE, PHONE, card, field, goTo, logIn, open, press, shows, start } from "./operator.js";

const POLICY = `
show: [user]
rules:
  - { name: user, limit: 1, window: 3660d, per: user }
  - { name: token, limit: 1, window: 3660d, per: token }
  - { name: global, limit: 100, window: 3660d }`;

async function busyNode(t, flags) {
  const node = await start(t, POLICY, flags);
  await Promise.all([node.checks(4, { user: HOSTILE }), node.checks(4, { token: "s3cret" })]);
  return node;
}

test("it shows live figures, keys as text and secrets as digests", async (t) => {
  const { link, checks } = await busyNode(t);
  const page = await open(t, link, PHONE);
  await shows(page, /Shared counter: 2 of 100/);
  assert.equal(await card(page, "user").getByRole("link").textContent(), HOSTILE);
  assert.match(await card(page, "token").locator("tbody").textContent(), /^#[0-9a-f]{8}3/);
  assert.doesNotMatch(await page.content(), /s3cret|<img/);
  assert.ok(await fitsItsWidth(page));
  await checks(1, {});
  await shows(page, /Shared counter: 3 of 100/);
  await card(page, "global").locator("rect.allowed").first().waitFor();
});

test("views have addresses, and the terminal's link leaves no token in the history", async (t) => {
  const { url, link } = await busyNode(t);
  const page = await open(t, link);
  await card(page, "user").getByRole("link").click();
  await shows(page, "1 of 1");
  assert.equal(await card(page, "Customer").getByRole("heading").textContent(), HOSTILE);
  await goTo(page, "Audit");
  await page.reload();
  await card(page, "Changes").waitFor();
  assert.deepEqual([page.url(), await page.title(), await page.textContent('[aria-current="true"]')], [`${url}/#/audit`, "Audit · fixwin", "Audit"]);
  await page.goBack();
  await shows(page, "1 of 1");
  await page.goBack();
  await card(page, "Nodes").waitFor();
  assert.equal(page.url(), `${url}/`);
  await page.goBack();
  assert.equal(page.url(), "about:blank");
});

test("it asks for a token until it gets a right one, typed or in a link", async (t) => {
  const { url } = await busyNode(t, ["--admin-token", "open-sesame"]);
  const page = await open(t, url);
  await logIn(page, "open-s€same");
  await shows(page, "That is not an admin token.");
  await logIn(page, "open-sesame");
  await press(page, "Log out");
  await page.getByLabel("Admin token").waitFor();
  await page.goto(`${url}/#token=open-sesame`);
  await card(page, "Nodes").waitFor();
  assert.equal(page.url(), `${url}/`);
});

test("rows hold still under the pointer, and keep the focus and a selection when they move", async (t) => {
  const { link, checks } = await busyNode(t);
  const page = await open(t, link);
  const rule = card(page, "user");
  await rule.getByRole("link").focus();
  await rule.getByRole("link").selectText();
  await rule.getByRole("link").hover();
  await checks(9, { user: "busier" });
  await shows(rule, /11 refused/);
  assert.deepEqual(await rule.getByRole("link").allTextContents(), [HOSTILE]);
  await page.mouse.move(0, 0);
  await rule.locator("tbody tr:first-child", { hasText: "busier" }).waitFor();
  assert.deepEqual(await page.evaluate(() => [getSelection().toString(), document.activeElement.textContent]), [HOSTILE, HOSTILE]);
});

test("a reload keeps what is typed, and a broken one is shown until it is mended", async (t) => {
  const { url, link, file } = await busyNode(t);
  const page = await open(t, link);
  const isLoaded = async () => (await (await fetch(`${url}/metrics`)).text()).match(/^fixwin_last_reload_successful (.)/m)[1];
  await goTo(page, "Customers");
  await field(page, "token").fill("s3cret");
  writeFileSync(file, "rules: [{ name: a, limit: many, window: 1m }]");
  assert.match(await page.textContent("#notices pre"), /limit/);
  assert.equal(await isLoaded(), "0");
  writeFileSync(file, POLICY.replace("rules:", "rules:\n  - { name: first, limit: 1, window: 1m, per: team }"));
  await field(page, "team").waitFor();
  await page.getByText("the old one is still in force").waitFor({ state: "detached" });
  assert.equal(await field(page, "token").inputValue(), "s3cret");
  assert.equal(await isLoaded(), "1");
});

test("it says when the node hangs or a proxy answers for it, until it is back", async (t) => {
  const { link, signal } = await busyNode(t);
  const page = await open(t, link, { expected: /status of 502/ });
  const warning = page.getByText("The node does not answer, so these figures are old.");
  await shows(page, "disk, up");
  signal("SIGSTOP");
  await warning.waitFor();
  signal("SIGCONT");
  await warning.waitFor({ state: "detached" });
  await page.route("**/dashboard/data", (route) => route.fulfill({ status: 502, body: "<h1>Bad Gateway</h1>" }));
  await warning.waitFor();
  await page.unrouteAll();
  await warning.waitFor({ state: "detached" });
});

test("before any traffic it shows the exempt entries, and a request to try", async (t) => {
  const { link } = await start(t, `exempt: [{ path: /healthz }]${POLICY}`);
  const page = await open(t, link);
  await shows(page, "Exempt from every rule: path is /healthz.");
  const [, body, target] = (await page.textContent("main pre")).match(/^curl -d '(.*)' (\S+)$/);
  await fetch(target, { method: "POST", body });
  await shows(card(page, "user"), /1 allowed/);
  assert.equal(await page.locator("main pre").count(), 0);
});
