// The dashboard of a whole service: on two nodes with Redis, and on the disk across a restart.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { fitsItsWidth, stopAfter } from "./browser.js";
import { HOSTILE, PHONE, act, browser, card, confirm, counter, field, focused, goTo, logIn, lookUp, onRedis, open, press, shows, start, tokensFile } from "./operator.js";

const POLICY = `
show: [account, team, user]
rules:
  - { name: monthly, limit: 1000, window: month, per: account, keep: 400d, overrides: [{ when: { plan: pro }, limit: 50_000, soft: true }] }
  - { name: key, limit: 50, window: 3660d, per: api_key }
  - { name: route, limit: 1, window: 3660d, per: [api_key, path] }
  - { name: member, limit: 1, window: 3660d, per: [team, user] }
  - { name: login, limit: 1, window: 3660d, per: ip, ban: 1h }`;
const NEAR = { "near-a": 990, "near-b": 980, "near-c": 970, "near-d": 960 };

/** What both services have been through before a page looks. */
async function traffic({ checks, post }) {
  await Promise.all(Array.from({ length: 194 }, (_, index) => checks(1, { account: `small-${index}` }, index + 1)));
  for (const [account, used] of Object.entries(NEAR)) await checks(1, { account }, used);
  await checks(1, { account: "whale", plan: "pro" }, 20_000);
  assert.deepEqual(await checks(2, { account: "acme" }, 600), [200, 429]);
  for (const path of ["/a", "/b"]) assert.deepEqual(await checks(2, { api_key: "s3cret", path }), [200, 429]);
  for (const [team, user] of [["A B", "C"], ["A", "B C"]]) await checks(2, { team, user });
  assert.deepEqual(await checks(2, { ip: "192.0.2.7" }), [200, 429]);
  assert.equal((await post("/v1/adjustments", { block: { ip: "192.0.2.0/24" }, note: HOSTILE })).status, 201);
}

/** Each gives a node that has not itself seen the traffic, and another way into the same service. */
const SERVICES = {
  async "two nodes with Redis"(t, flags) {
    flags.push(...(await onRedis(t)).flags);
    const [node, other] = await Promise.all([start(t, POLICY, flags), start(t, POLICY, flags)]);
    await traffic(other);
    return { node, other };
  },
  async "the disk, after a restart"(t, flags) {
    const other = await start(t, POLICY, flags);
    await traffic(other);
    const node = await other.restart();
    stopAfter(t, browser, node.stop);
    return { node, other };
  },
};

const links = (within) => within.getByRole("link").allTextContents();

for (const [name, startService] of Object.entries(SERVICES)) {
  test(name, async (t) => {
    const tokens = tokensFile({ ann: "write", bob: "read" });
    const { node, other } = await startService(t, ["--admin-tokens", tokens]);
    const page = await open(t, `${node.url}/#token=token-of-ann`);
    const monthly = counter(page, "monthly");

    await t.test("the overview has all requests, and tells keys apart", async () => {
      await shows(card(page, "Service"), "205");
      await shows(card(page, "Service"), "6");
      await card(page, "monthly").getByRole("link", { name: "acme" }).waitFor();
      await card(page, "member").getByRole("link").nth(1).waitFor();
      assert.deepEqual((await links(card(page, "member"))).sort(), ['"A B" C', 'A "B C"']);
      assert.equal(await card(page, "Nodes").locator("tbody tr").count(), name.includes("Redis") ? 2 : 1);
    });

    await t.test("of 200 customers it names the heaviest and the nearest, and each has its days", async () => {
      await goTo(page, "Customers");
      await shows(page, /^Of 200 keys/);
      assert.deepEqual((await links(card(page, "Heaviest"))).slice(0, 2), ["whale", "near-a"]);
      assert.deepEqual((await links(card(page, "Nearest their limit"))).slice(0, 4), Object.keys(NEAR));
      await card(page, "Heaviest").getByRole("link", { name: "whale" }).click();
      await monthly.getByRole("img", { name: /Used on each day.*: 20,000/ }).waitFor();
      await shows(monthly, "50,000");
      await field(page, "plan").fill("pro");
      await page.keyboard.press("Enter");
      await shows(monthly, "20,000 of 50,000");
      await shows(monthly, /^Limit of 50,000 from the override/);
      await shows(monthly, /^The limit is soft/);
    });

    await t.test("a customer has its refusals, and gets credit and a billing day", async () => {
      await lookUp(page, { account: "acme" });
      await press(page, "Show");
      await shows(monthly, "Limit of 1,000 from the rule");
      await shows(monthly, "over the limit, at 600 of 1,000");
      await act(monthly, "Grant credit", { amount: "7000", note: "order 12" });
      await shows(monthly, "7,000");
      const [period, day] = [await monthly.getByText("Billing period").textContent(), new Date().getUTCDate() === 17 ? "18" : "17"];
      await act(monthly, "Set billing day", { day });
      await shows(monthly, "0 of 1,000");
      assert.notEqual(await monthly.getByText("Billing period").textContent(), period);
      await shows(card(page, "Changes to acme"), "Credit of 7,000 (order 12)");
    });

    await t.test("an open page follows a change, and keeps the focus, a selection and typed text", async () => {
      await lookUp(page, { account: "near-a" });
      await field(page, "plan").fill("half-typed");
      await page.keyboard.press("Shift+Home");
      await other.post("/v1/adjustments", { rule: "monthly", attributes: { account: "near-a" }, credit: 77 });
      await shows(monthly, "77");
      assert.deepEqual(await page.evaluate(({ activeElement: it } = document) => [it.value, it.selectionStart, it.selectionEnd]), ["half-typed", 0, 10]);
      await other.post("/v1/adjustments", { rule: "monthly", attributes: { account: "near-a" }, limit: 2000 });
      await shows(monthly, "990 of 2,000");
    });

    await t.test("a part of a key finds the counters that refuse it, and a digest takes a second attribute", async () => {
      await lookUp(page, { api_key: "s3cret" });
      await shows(page, /^route also counts by path/);
      await counter(page, "route").nth(1).waitFor();
      const digest = await counter(page, "key").getByRole("link").textContent();
      await lookUp(page, { api_key: digest, path: "/b" });
      await shows(counter(page, "route"), "1 of 1");
      assert.deepEqual(await links(counter(page, "route")), [`${digest} /b`]);
    });

    await t.test("an address in a blocked range shows the block, and no change claims to let it in", async () => {
      await goTo(page, "Overview");
      await card(page, "login").getByRole("link", { name: "192.0.2.7" }).click();
      await shows(page, /^Blocked: requests whose ip is 192\.0\.2\.0\/24/);
      assert.match((await act(counter(page, "login"), "Top up", { amount: "5" }))[1], /still refused: a block matches it/);
      assert.match((await act(counter(page, "login"), "Reset"))[1], /still refused: a block matches it/);
    });

    await t.test("a colleague who may only read opens a customer's address, which has no secret", async (t) => {
      await lookUp(page, { api_key: "s3cret" });
      await shows(counter(page, "key"), "2 of 50");
      assert.doesNotMatch(await page.evaluate(() => JSON.stringify([navigation.entries().map(({ url }) => url), history.state, sessionStorage])), /s3cret/);
      const colleague = await open(t, page.url().replace(node.url, other.url), PHONE);
      await logIn(colleague, "token-of-bob");
      await shows(counter(colleague, "key"), "2 of 50");
      await shows(counter(colleague, "route"), "over the limit, at 1 of 1");
      const views = { Customer: ["Copy address"], Overview: [], Customers: ["Look up", "Download"], Adjustments: [], Audit: [] };
      for (const [view, harmless] of Object.entries(views)) {
        if (view !== "Customer") await goTo(colleague, view);
        await colleague.getByRole("main", { name: view }).locator("table").first().waitFor();
        assert.deepEqual((await colleague.locator("main button").allTextContents()).filter((text) => text !== "Show"), harmless);
        assert.ok(await fitsItsWidth(colleague), view);
        assert.doesNotMatch(await colleague.content(), /s3cret|<img/);
      }
      tokensFile({ ann: "write" }, tokens);
      await colleague.getByLabel("Admin token").waitFor();
      assert.equal(await colleague.textContent("main"), "");
    });

    await t.test("the audit says who changed what, and the value before", async () => {
      await lookUp(page, { account: "near-a" });
      await act(monthly, "Set limit", { amount: "3000" });
      await goTo(page, "Audit");
      const rows = card(page, "Changes").locator("tbody tr");
      assert.match(await rows.first().textContent(), /^ann.*near-amonthlyOwn limit of 3,000.*Before: own limit of 2,000/);
      assert.match(await rows.last().textContent(), /^admin.*ip is 192\.0\.2\.0\/24Block/);
      await field(page, "rule").selectOption("login");
      await rows.nth(2).waitFor({ state: "detached" });
      assert.match(await rows.first().textContent(), /ResetBefore: 1 used; ban/);
      await field(page, "by").fill("bob");
      await shows(page, "None.");
    });

    await t.test("70 adjustments are newest first, with a total, a search and a way back", async () => {
      for (let index = 0; index < 70; index++) await other.post("/v1/adjustments", { rule: "member", attributes: { team: "o'brien", user: `u${index}` }, limit: 9 });
      // The order is by the millisecond, which those may share.
      await node.post("/v1/adjustments", { rule: "member", attributes: { team: "o'brien", user: "u69" }, extra: 1 });
      await goTo(page, "Adjustments");
      const list = card(page, "Adjustments");
      await field(page, "rule").selectOption("member");
      await shows(list, "1–15 of 71");
      assert.equal((await links(list))[0], "o'brien u69");
      await field(page, "kind").selectOption("limit");
      await shows(list, "1–15 of 70");
      await press(list, "Older");
      await shows(list, "16–30 of 70");
      assert.equal(await focused(page), "Older");
      await list.getByRole("link").first().click();
      await shows(counter(page, "member"), "0 of 9");
      await page.goBack();
      await shows(list, "16–30 of 70");
      await press(list, "Newer");
      await shows(list, "1–15 of 70");
      await field(page, "search").fill("U42");
      await shows(list, "1–1 of 1");
      assert.deepEqual([await links(list), new URL(page.url()).hash], [["o'brien u42"], "#/adjustments?rule=member&kind=limit"]);
    });

    await t.test("each download is named for its window, and its message replaces an error", async () => {
      async function download(window) {
        await field(page, "window").selectOption(window);
        const [file] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
        assert.equal(await page.textContent("#message p"), `Downloaded ${file.suggestedFilename()}.`);
        return [file.suggestedFilename(), readFileSync(await file.path(), "utf8")];
      }
      await goTo(page, "Customers");
      await field(page, "window").selectOption("instant");
      await field(page, "instant").fill("2001-01-01T00:00");
      await press(page, "Download");
      await shows(page, /^Nothing was downloaded: window/);
      const [[current, rows], [previous]] = [await download("current"), await download("previous")];
      assert.match(rows, /^"?whale"?,20000,/m);
      assert.match(current, /^usage-monthly-\d{4}-\d\d-01.*\.csv$/);
      assert.notEqual(current, previous);
    });
  });
}

test("it says that a node runs another policy, or is silent", async (t) => {
  const { flags } = await onRedis(t);
  const [node, other] = await Promise.all([start(t, POLICY, flags), start(t, POLICY, flags)]);
  const page = await open(t, node.link);
  await card(page, "Nodes").getByText("started").nth(1).waitFor();
  assert.equal(await page.textContent("#notices"), "");
  writeFileSync(other.file, POLICY.replace("limit: 1000", "limit: 999"));
  await shows(page.locator("#notices"), /^Node .* runs another policy\.$/);
  other.stop();
  await shows(card(page, "Nodes"), "is silent and runs another policy");
});

test("an open page follows Redis down and back, and a reset in between changes nothing", async (t) => {
  const redis = await onRedis(t);
  const { link, checks } = await start(t, POLICY, redis.flags);
  const page = await open(t, link);
  const monthly = counter(page, "monthly");
  await checks(1, { account: "acme" }, 1000);
  await lookUp(page, { account: "acme" });
  await field(page, "plan").fill("half-typed");
  redis.stop();
  await shows(page, /each node goes on counting by itself/);
  await shows(monthly, "The store is down, so the count is not known.");
  await confirm(monthly, "Reset");
  await shows(page.getByRole("dialog"), /store is unavailable/);
  await page.keyboard.press("Escape");
  assert.deepEqual(await checks(1, { account: "acme" }), [429]);
  await onRedis(t, redis.port);
  await shows(monthly, /^Billing period/);
  await shows(card(page, "Changes to acme"), "None.");
  assert.deepEqual([await field(page, "plan").inputValue(), await focused(page)], ["half-typed", "Reset…"]);
  await goTo(page, "Overview");
  await shows(page, "Decided without the store");
});
