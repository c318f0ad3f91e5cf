// What an operator does for one client on the dashboard.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { scratchFolder, serve, startRedis } from "../server.js";
import { fitsItsWidth, launch, stopAfter, visit } from "./browser.js";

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

const browser = await launch();
after(() => browser.close());

async function open(t, policy, flags, options) {
  const { link, post, stop } = await serve(policy, flags);
  stopAfter(t, browser, stop);
  const page = await visit(t, browser, link, { expected: /status of (400|404|409|503)/, ...options });
  /** The statuses of `count` requests. */
  async function statuses(count, path, body) {
    const all = [];
    while (all.length < count) all.push((await post(path, body)).status);
    return all;
  }
  return { page, post, statuses, checks: (count, attributes) => statuses(count, "/v1/check", { attributes }) };
}

async function onRedis(t) {
  const redis = await startRedis();
  stopAfter(t, browser, redis.stop);
  return { redis, flags: ["--store", redis.url] };
}

async function lookUp(page, name, value) {
  await page.fill(`#key-fields [name="${name}"]`, value);
  await page.keyboard.press("Enter");
}

const panel = (page, rule) => page.getByRole("article", { name: `under ${rule}` });

/** Presses a button, fills in its dialog and confirms. Gives the question that was asked. */
async function confirm(within, button, answers = {}) {
  const page = within.page();
  await within.getByRole("button", { name: button }).click();
  for (const [name, value] of Object.entries(answers)) await page.fill(`dialog [name=${name}]`, value);
  const question = await page.textContent("#question");
  await page.click("#confirm");
  return question;
}

/** As `confirm`, for a change that succeeds. Gives what the page said before and after. */
async function act(within, button, answers) {
  return [await confirm(within, button, answers), await within.page().textContent("#outcome p")];
}

for (const store of ["memory", "Redis"]) {
  const flags = async (t) => (store === "Redis" ? (await onRedis(t)).flags : []);

  test(`${store}: a pasted digest gets its true limit, a reset, a top-up and its own limit`, async (t) => {
    const { page, checks } = await open(t, TIERS, await flags(t));
    const acme = { account: "acme", plan: "pro" };
    assert.deepEqual(await checks(5, acme), [200, 200, 200, 429, 429]);
    const digest = await page.textContent('[aria-label="account"] code');
    const account = panel(page, "account");
    await lookUp(page, "account", digest);
    await account.getByText("3 used", { exact: true }).waitFor();
    assert.match(await account.locator("tbody").textContent(), /\d:\d\d:\d\d.*2over the limit, at 3 of 3$/);
    await account.getByLabel("plan").fill("pro");
    await page.keyboard.press("Enter");
    await account.getByText("3 of 3 used").waitFor();
    await account.getByText("limit of 3 from the override for when plan is").waitFor();

    assert.deepEqual(await act(account, "Reset"), [`Reset ${digest} under account?`, `${digest} under account: reset.`]);
    await account.getByText("0 of 3 used").waitFor();
    assert.deepEqual(await checks(4, acme), [200, 200, 200, 429]);

    for (const text of await act(account, "Top up", { amount: "2", note: "ticket 7" })) assert.ok(text.includes(digest), text);
    await account.getByText("3 of 5 used").waitFor();
    assert.deepEqual(await checks(3, acme), [200, 200, 429]);

    await confirm(account, "Set limit", { amount: "4", for: "soon" });
    await page.locator("#refusal", { hasText: "for:" }).waitFor();
    await page.click("#cancel");
    await act(account, "Set limit", { amount: "4", for: "30d" });
    await account.getByText("5 of 6 used").waitFor();
    assert.deepEqual(await checks(2, acme), [200, 429]);

    await act(page.locator("#adjustments"), `End the own limit of 4 for ${digest} under account`);
    await account.getByText("6 of 5 used").waitFor();
    assert.doesNotMatch(await page.content(), /acme/);
  });

  test(`${store}: bans and blocks are shown, made and ended, at phone width`, async (t) => {
    const { page, checks } = await open(t, TIERS, await flags(t), { viewport: { width: 360, height: 740 } });
    const client = { ip: "2001:db8:1:2::7" };
    assert.deepEqual(await checks(3, client), [200, 429, 429]);
    await page.locator("#bans").getByRole("button", { name: "Look up 2001:db8:1:2::/64" }).click();
    await panel(page, "login").getByText("Under a ban (offence 1)").waitFor();
    await panel(page, "login").getByText("banned, at 1 of 1").waitFor();
    assert.ok(await fitsItsWidth(page));
    await lookUp(page, "ip", "2001:db8:1:2::/64");
    await act(panel(page, "login"), "Reset");
    await page.locator("#bans").getByText("None.").waitFor();

    const [question] = await act(page.locator("#search"), "Block", { for: "1h" });
    assert.equal(question, "Block requests whose ip is 2001:db8:1:2::/64?");
    assert.deepEqual(await checks(1, client), [403]);
    await page.getByText("Blocked: requests whose ip is").waitFor();
    await act(page.locator("#customer"), "End the block");
    assert.deepEqual(await checks(1, client), [200]);
  });

  test(`${store}: a key of an Envoy rule file is looked up, reset, topped up and blocked`, async (t) => {
    const file = join(scratchFolder(), "shop.yaml");
    writeFileSync(file, ENVOY_RULES);
    const { page, statuses } = await open(t, "rules: [{ name: unused, limit: 1, window: 1m, per: ip }]", ["--envoy-config", file, ...(await flags(t))]);
    const entries = [{ key: "tier", value: "free" }, { key: "user", value: "ann" }];
    const calls = (count) => statuses(count, "/json", { domain: "shop", descriptors: [{ entries }] });
    assert.deepEqual(await calls(2), [200, 429]);
    const counter = page.getByRole("article");
    await page.locator("#rules").getByRole("button", { name: "Look up" }).click();
    await counter.getByText("1 of 1 used").waitFor();
    await act(counter, "Reset");
    assert.deepEqual(await calls(2), [200, 429]);

    await lookUp(page, "user", "vip");
    await counter.getByText("0 of 9 used").waitFor();
    await lookUp(page, "user", "ann");
    await act(counter, "Set limit", { amount: "2" });
    await act(counter, "Top up", { amount: "1" });
    await counter.getByText("1 of 3 used").waitFor();
    assert.deepEqual(await calls(3), [200, 200, 429]);
    await act(counter, "Reset");
    await act(page.locator("#search"), "Block");
    assert.deepEqual(await calls(1), [429]);
  });

  test(`${store}: usage is downloaded with the token`, async (t) => {
    const policy = "show: [user]\nrules: [{ name: yearly, limit: 5, window: 365d, per: user, keep: 400d }]";
    const { page, checks } = await open(t, policy, ["--admin-token", "open-sesame", ...(await flags(t))], { expected: /status of 401/ });
    await checks(2, { user: "ann" });
    await page.getByLabel("Admin token").fill("open-sesame");
    await page.keyboard.press("Enter");
    async function download() {
      const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: "Download" }).click()]);
      return readFileSync(await file.path(), "utf8");
    }
    assert.match(await download(), /^"?ann"?,2,/m);
    await page.selectOption("#usage [name=window]", "instant");
    await page.fill("#usage [name=instant]", new Date(Date.now() - 370 * 86_400_000).toISOString().slice(0, 16));
    await page.selectOption("#usage [name=format]", "json");
    assert.deepEqual(JSON.parse(await download()).keys, []);
  });
}

test("an unknown digest resets nothing, and a shared counter asks first", async (t) => {
  const { page, checks } = await open(t, TIERS);
  await checks(2, { account: "bolt", plan: "pro" });
  await lookUp(page, "account", "#d18e0adc");
  await page.getByText("this node remembers no key that has it").waitFor();
  assert.equal(await page.getByRole("article").count(), 0);
  await lookUp(page, "account", "acme");
  await panel(page, "account").getByRole("button", { name: "Show the limit" }).click();
  await page.getByText("limit of 1 from the rule").waitFor();
  await panel(page, "global").getByRole("button", { name: "Reset" }).click();
  await page.getByText("Every client shares this counter").waitFor();
  await page.keyboard.press("Enter");
  await page.locator("dialog").waitFor({ state: "hidden" });
  await checks(1, { account: "bolt", plan: "pro" });
  await page.getByText("Shared counter: 3 of 100").waitFor();
});

test("a rule that has no card can be looked up, and lists have pages", async (t) => {
  const rules = Array.from({ length: 60 }, (_, index) => `{ name: r${index}, limit: 5, window: 3660d, per: a${index} }`);
  const { page, post } = await open(t, `rules: [${rules}]`);
  for (let user = 0; user < 12; user++) await post("/v1/adjustments", { rule: "r59", attributes: { a59: user }, limit: 7 });
  // The first page may be from before the last of them.
  await page.reload();
  await page.selectOption("#more-fields", "a59");
  await lookUp(page, "a59", "3");
  await panel(page, "r59").getByText("0 of 7 used").waitFor();
  await page.getByRole("button", { name: "Next page" }).click();
  await page.getByRole("button", { name: "First page" }).waitFor();
  assert.equal(await page.locator("#adjustments tr").count(), 2);
});

test("a reset that cannot help says so", async (t) => {
  const policy = `
rules:
  - { name: few, limit: 1, window: 3660d, per: user, max_keys: 1 }
  - { name: new, limit: 5, window: 3660d, per: team, newcomers: 1 }`;
  const { page, checks } = await open(t, policy);
  await checks(1, { user: "ann", team: "red" });
  assert.deepEqual(await checks(2, { user: "bob" }), [200, 429]);
  await lookUp(page, "user", "bob");
  await confirm(panel(page, "few"), "Reset");
  await page.getByText("nothing was reset: the rule is at max_keys").waitFor();
  await page.click("#cancel");
  await lookUp(page, "team", "blue");
  assert.match((await act(panel(page, "new"), "Reset"))[1], /still refused/);
  assert.deepEqual([await checks(1, { user: "bob" }), await checks(1, { team: "blue" })], [[429], [429]]);
});

test("a reset in an outage says that the store is down, and changes nothing", async (t) => {
  const { redis, flags } = await onRedis(t);
  const { page, checks } = await open(t, TIERS, flags);
  await checks(1, { account: "acme" });
  redis.stop();
  await lookUp(page, "account", "acme");
  await confirm(panel(page, "account"), "Reset");
  await page.getByText(/store is unavailable/).first().waitFor();
  await panel(page, "account").getByText("The store is down, so the count is not known").waitFor();
  assert.deepEqual(await checks(1, { account: "acme" }), [429]);
});

test("money is written and typed in its currency, and a cap on requests in flight has no window", async (t) => {
  const { page, post, statuses } = await open(t, `
meters: { money: { currency: USD, estimate: 0.25 USD } }
rules:
  - { name: budget, limit: 0.50 USD, window: 3660d, per: account, meter: money }
  - { name: total, limit: 1_000 USD, window: 3660d, meter: money }
  - { name: streams, concurrent: 2, per: account }
  - { name: server, concurrent: 10 }`);
  const attributes = { account: "acme" };
  assert.deepEqual(await statuses(3, "/v1/check", { attributes }), [200, 200, 429]);
  await page.getByText("Shared counter: 0.50 USD of 1,000 USD; resets").waitFor();
  await page.getByText("Shared counter: 2 of 10 in flight", { exact: true }).waitFor();

  const [budget, streams] = [panel(page, "budget"), panel(page, "streams")];
  await lookUp(page, "account", "acme");
  await budget.getByText("0.50 USD of 0.50 USD used, and 0 USD left until").waitFor();
  await budget.getByText("limit of 0.50 USD from the rule").waitFor();
  await budget.getByText("over the limit, at 0.50 USD of 0.50 USD").waitFor();
  for (const amount of ["5", "5 EUR", "1,5 USD", "0.0000001 USD"]) {
    await confirm(budget, "Top up", { amount });
    await page.getByText("Write a sum such as 50 USD").waitFor();
    await page.click("#cancel");
  }
  assert.match((await act(budget, "Top up", { amount: "1.005 usd" }))[1], /top-up of 1\.005 USD/);
  await budget.getByText("0.50 USD of 1.505 USD used").waitFor();
  await act(budget, "Set limit", { amount: "900,000,000.000001 USD" });
  await page.locator("#adjustments").getByText("own limit of 900,000,000.000001 USD").waitFor();
  assert.match(await (await post("/v1/lookup", { rule: "budget", attributes })).text(), /"limit":900000001005001,/);

  assert.deepEqual(await statuses(1, "/v1/check", { attributes }), [429]);
  await lookUp(page, "account", "acme");
  await streams.getByText("2 of 2 in flight, and 0 left", { exact: true }).waitFor();
  await streams.getByText("too many requests at once, at 2 of 2").waitFor();
  assert.deepEqual(await streams.getByRole("button").allTextContents(), ["Reset…", "Set limit…"]);
  assert.equal((await post("/v1/adjustments", { rule: "streams", attributes, extra: 1 })).status, 400);
  await act(streams, "Set limit", { amount: "3" });
  await streams.getByText("2 of 3 in flight").waitFor();
});
