// What an operator does for one customer on the dashboard.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { scratchFolder } from "../server.js";
import { fitsItsWidth } from "./browser.js";
import { PHONE, act, card, confirm, counter, field, focused, goTo, lookUp, onRedis, open, press, shows, start } from "./operator.js";

const TIERS = `
rules:
  - { name: account, limit: 1, window: 3660d, per: account, overrides: [{ when: { plan: pro }, limit: 3 }] }
  - { name: login, limit: 1, window: 3660d, per: ip, ban: 1h }
  - { name: global, limit: 100, window: 3660d }`;
const ENVOY_RULES = `
domain: shop
descriptors:
  - key: tier
    value: free
    descriptors:
      - { key: user, rate_limit: { unit: year, requests_per_unit: 1 } }
      - { key: user, value: vip, rate_limit: { unit: year, requests_per_unit: 9 } }`;

async function openNode(t, policy, flags, options) {
  const node = await start(t, policy, flags);
  return { ...node, page: await open(t, node.link, options) };
}

for (const store of ["disk", "Redis"]) {
  const flags = async (t) => (store === "Redis" ? (await onRedis(t)).flags : []);

  test(`${store}: a change by keyboard keeps the focus, a late answer closes no other dialog, and a retry grants once`, async (t) => {
    const { page } = await openNode(t, TIERS, await flags(t), { expected: /ERR_FAILED|status of 422/ });
    const [login, dialog] = [counter(page, "login"), page.getByRole("dialog")];
    await lookUp(page, { ip: "192.0.2.1" });
    await login.getByRole("button", { name: "Top up" }).press("Enter");
    await page.keyboard.type("2\n");
    await shows(login, "0 of 3");
    assert.equal(await focused(page), "Top up…");
    await login.getByRole("button", { name: "End" }).press("Enter");
    await page.keyboard.press("Shift+Tab");
    await page.keyboard.press("Enter");
    await shows(login, "0 of 1");
    assert.equal(await focused(page), "192.0.2.1 under login");

    const held = new Promise((resolve) => page.route("**/v1/adjustments", resolve, { times: 1 }));
    await confirm(login, "Top up", { amount: "4" });
    await press(dialog, "Cancel");
    await press(login, "Grant credit");
    await field(dialog, "amount").fill("10");
    await (await held).continue();
    await shows(page.locator("#message"), /top-up of 4/);

    await page.route("**/v1/adjustments", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await press(dialog, "Grant credit");
    await shows(dialog, /may or may not have been made/);
    await field(dialog, "amount").fill("11");
    await press(dialog, "Grant credit");
    await shows(dialog, /^The first try was made/);
    await field(dialog, "amount").fill("10");
    await press(dialog, "Grant credit");
    await shows(page.locator("#message"), /credit of 10/);
    await page.reload();
    await shows(login, "10");
    assert.equal(await login.getByText("Credit of 10").count(), 1);
  });

  test(`${store}: bans and blocks are shown, made and ended, at phone width`, async (t) => {
    const { page, checks } = await openNode(t, TIERS, await flags(t), PHONE);
    const [client, login] = [{ ip: "2001:db8:1:2::7" }, counter(page, "login")];
    assert.deepEqual(await checks(3, client), [200, 429, 429]);
    await goTo(page, "Adjustments");
    await card(page, "Bans").getByRole("link", { name: "2001:db8:1:2::/64" }).click();
    await shows(login, /^Under a ban \(offence 1\)/);
    await shows(login, "banned, at 1 of 1");
    assert.ok(await fitsItsWidth(page));
    assert.match((await act(login, "Top up", { amount: "5" }))[1], /still refused: it is banned under login/);
    await lookUp(page, { ip: "2001:db8:1:2::/64" });
    await act(login, "Reset");
    await goTo(page, "Adjustments");
    await shows(card(page, "Bans"), "None.");

    await goTo(page, "Customers");
    await field(page, "ip").fill("2001:db8:1:2::/64");
    assert.equal((await act(page.locator("main"), "Block", { for: "1h" }))[0], "Block requests whose ip is 2001:db8:1:2::/64?");
    assert.deepEqual(await checks(1, client), [403]);
    await press(page, "Look up");
    await act(card(page, "Customer"), "End the block");
    assert.deepEqual(await checks(1, client), [200]);
  });
}

test("a key of an Envoy rule file is looked up, reset, topped up and blocked", async (t) => {
  const file = join(scratchFolder(), "shop.yaml");
  writeFileSync(file, ENVOY_RULES);
  const { page, statuses } = await openNode(t, "rules: [{ name: unused, limit: 1, window: 1m, per: ip }]", ["--envoy-config", file]);
  const entries = [{ key: "tier", value: "free" }, { key: "user", value: "ann" }];
  const calls = (count) => statuses(count, "/json", { domain: "shop", descriptors: [{ entries }] });
  assert.deepEqual(await calls(2), [200, 429]);
  const user = counter(page, ".*");
  await page.getByRole("main").getByRole("link").click();
  await shows(user, "1 of 1");
  await act(user, "Reset");
  assert.deepEqual(await calls(2), [200, 429]);

  await lookUp(page, { user: "vip" });
  await shows(user, "0 of 9");
  await lookUp(page, { user: "ann" });
  await act(user, "Set limit", { amount: "2" });
  await act(user, "Top up", { amount: "1" });
  await shows(user, "1 of 3");
  assert.deepEqual(await calls(3), [200, 200, 429]);
  await act(user, "Reset");
  await act(card(page, "Customer"), "Block");
  assert.deepEqual(await calls(1), [429]);
});

test("a pasted digest gets its true limit, a reset, a top-up and its own limit", async (t) => {
  const { page, checks } = await openNode(t, TIERS, (await onRedis(t)).flags);
  const acme = { account: "acme", plan: "pro" };
  assert.deepEqual(await checks(5, acme), [200, 200, 200, 429, 429]);
  const digest = await card(page, "account").getByRole("link").textContent();
  const account = counter(page, "account");
  await lookUp(page, { account: digest });
  await shows(account, "The limit depends on plan");
  assert.match(await account.locator("tbody").textContent(), /\d:\d\d:\d\d.*2over the limit, at 3 of 3$/);
  await field(page, "plan").fill("pro");
  await page.keyboard.press("Enter");
  await shows(account, "3 of 3");
  await shows(account, /^Limit of 3 from the override for when plan is/);

  assert.deepEqual(await act(account, "Reset"), [`Reset ${digest} under account?`, `${digest} under account: reset.`]);
  await shows(account, "0 of 3");
  assert.deepEqual(await checks(4, acme), [200, 200, 200, 429]);

  for (const text of await act(account, "Top up", { amount: "2", note: "ticket 7" })) assert.ok(text.includes(digest) && !text.includes("refused"), text);
  await shows(account, "3 of 5");
  assert.deepEqual(await checks(3, acme), [200, 200, 429]);

  await confirm(account, "Set limit", { amount: "4", for: "soon" });
  await shows(page.getByRole("dialog"), /^for:/);
  await field(page, "for").fill("30d");
  await page.keyboard.press("Enter");
  await shows(account, "5 of 6");
  assert.deepEqual(await checks(2, acme), [200, 429]);

  await act(account, `End the own limit of 4 for ${digest} under account`);
  await shows(account, "6 of 5");
  assert.doesNotMatch(await page.content(), /acme/);
});

test("an unknown digest opens nothing, and a shared counter asks first", async (t) => {
  const { page, checks } = await openNode(t, TIERS);
  await checks(2, { account: "bolt", plan: "pro" });
  await lookUp(page, { account: "#d18e0adc" });
  await shows(page, /give the value itself/);
  await field(page, "account").fill("acme");
  await page.keyboard.press("Enter");
  await press(counter(page, "global"), "Reset");
  await shows(page, /^Every client shares this counter/);
  await page.keyboard.press("Enter");
  await page.locator("dialog").waitFor({ state: "detached" });
  await checks(1, { account: "bolt", plan: "pro" });
  await shows(counter(page, "global"), "3 of 100");
  assert.equal(await page.textContent("#message"), "");
});

test("a rule that has no card can be looked up, and a week starts on a weekday", async (t) => {
  const rules = Array.from({ length: 60 }, (_, index) => `{ name: r${index}, limit: 5, window: week, per: a${index} }`);
  const { page } = await openNode(t, `rules: [${rules}]`);
  await shows(page, "These are the 50 busiest of 60 rules.");
  await goTo(page, "Customers");
  await page.getByLabel("Another attribute").selectOption("a59");
  await page.keyboard.type("3\n");
  await press(counter(page, "r59"), "Set billing day");
  await page.getByLabel("Weekday").selectOption("Friday");
  await press(page.getByRole("dialog"), "Set billing day");
  await shows(counter(page, "r59"), /^Billing day Friday/);
});

test("a reset that cannot help says so", async (t) => {
  const policy = `
rules:
  - { name: few, limit: 1, window: 3660d, per: user, max_keys: 1 }
  - { name: new, limit: 5, window: 3660d, per: team, newcomers: 1 }`;
  const { page, checks } = await openNode(t, policy);
  await checks(1, { user: "ann", team: "red" });
  assert.deepEqual(await checks(2, { user: "bob" }), [200, 429]);
  await lookUp(page, { user: "bob" });
  await confirm(counter(page, "few"), "Reset");
  await shows(page, /^nothing was reset: the rule is at max_keys/);
  await press(page, "Cancel");
  await lookUp(page, { team: "blue" });
  assert.match((await act(counter(page, "new"), "Reset"))[1], /still refused/);
  assert.deepEqual([await checks(1, { user: "bob" }), await checks(1, { team: "blue" })], [[429], [429]]);
});

test("money is written and typed in its currency, and a cap on requests in flight has no window", async (t) => {
  const { page, post, checks } = await openNode(t, `
meters: { money: { currency: USD, estimate: 0.25 USD } }
rules:
  - { name: budget, limit: 0.50 USD, window: 3660d, per: account, meter: money }
  - { name: total, limit: 1_000 USD, window: 3660d, meter: money }
  - { name: streams, concurrent: 2, per: account }
  - { name: server, concurrent: 10 }`);
  const attributes = { account: "acme" };
  assert.deepEqual(await checks(3, attributes), [200, 200, 429]);
  await shows(page, /^Shared counter: 0.50 USD of 1,000 USD; resets/);
  await shows(page, "Shared counter: 2 of 10 in flight");

  const [budget, streams] = [counter(page, "budget"), counter(page, "streams")];
  await lookUp(page, attributes);
  await shows(budget, "Limit of 0.50 USD from the rule");
  await shows(budget, "over the limit, at 0.50 USD of 0.50 USD");
  await press(budget, "Top up");
  for (const amount of ["5", "5 EUR", "1,5 USD", "0.0000001 USD"]) {
    await field(page, "amount").fill(amount);
    await page.keyboard.press("Enter");
    await shows(page, /^Write a sum such as 50 USD/);
  }
  await press(page, "Cancel");
  assert.match((await act(budget, "Top up", { amount: "1.005 usd" }))[1], /top-up of 1\.005 USD.*still refused: it has nothing left under streams/);
  await shows(budget, "0.50 USD of 1.505 USD");
  await act(budget, "Set limit", { amount: "900,000,000.000001 USD" });
  await shows(budget, /^Own limit of 900,000,000.000001 USD/);
  assert.match(await (await post("/v1/lookup", { rule: "budget", attributes })).text(), /"limit":900000001005001,/);

  assert.deepEqual(await checks(1, attributes), [429]);
  await shows(streams, "too many requests at once, at 2 of 2");
  assert.deepEqual(await streams.getByRole("button").allTextContents(), ["Set limit…", "Reset…"]);
  assert.equal((await post("/v1/adjustments", { rule: "streams", attributes, extra: 1 })).status, 400);
  await act(streams, "Set limit", { amount: "3" });
  await shows(streams, "2 of 3");
});
