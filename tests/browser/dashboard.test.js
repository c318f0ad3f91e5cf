import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { freePort, serve } from "../server.js";
import { fitsItsWidth, launch, stopAfter, visit } from "./browser.js";

const POLICY = `
show: [user]
rules:
  - { name: user, limit: 1, window: 3660d, per: user }
  - { name: token, limit: 1, window: 3660d, per: token }
  - { name: global, limit: 100, window: 3660d }`;
const HOSTILE = "<img src=x onerror=alert(1)>";

const browser = await launch();
after(() => browser.close());

async function start(t, policy, flags) {
  const server = await serve(policy, flags);
  stopAfter(t, browser, server.stop);
  const check = (attributes) => fetch(`${server.url}/v1/check`, { method: "POST", body: JSON.stringify({ attributes }) });
  return { ...server, check };
}

async function busyServer(t, flags) {
  const server = await start(t, POLICY, flags);
  for (let turn = 0; turn < 4; turn++) await Promise.all([server.check({ user: HOSTILE }), server.check({ token: "s3cret" })]);
  return server;
}

test("it shows live figures, keys as text and secrets as digests", async (t) => {
  const { link, check } = await busyServer(t);
  const page = await visit(t, browser, link, { viewport: { width: 360, height: 740 } });
  await page.getByText("Shared counter: 2 of 100").waitFor();
  assert.equal(await page.textContent('[aria-label="user"] code'), HOSTILE);
  assert.match(await page.textContent('[aria-label="token"] tbody'), /^#[0-9a-f]{8}3/);
  assert.equal(await page.locator("img").count(), 0);
  assert.doesNotMatch(await page.content(), /s3cret/);
  assert.match(await page.textContent("#scope"), /this node's alone/);
  assert.ok(await fitsItsWidth(page));
  await check({});
  await page.getByText("Shared counter: 3 of 100").waitFor();
  await page.locator('[aria-label="global"] rect.allowed:not([height="0"])').first().waitFor();
});

test("the link from the terminal opens it, and leaves no token in the address bar or the history", async (t) => {
  const { url, link } = await busyServer(t);
  const page = await visit(t, browser, link);
  await page.getByText("Shared counter: 2 of 100").waitFor();
  assert.equal(page.url(), `${url}/`);
  await page.reload();
  await page.getByText("Shared counter: 2 of 100").waitFor();
  await page.goBack();
  assert.equal(page.url(), "about:blank");
});

test("the link also opens a page that is asking for the token", async (t) => {
  const { url, link } = await busyServer(t);
  const page = await visit(t, browser, url, { expected: /status of 401/ });
  await page.getByLabel("Admin token").waitFor();
  await page.goto(link);
  await page.getByText("Shared counter: 2 of 100").waitFor();
  assert.equal(page.url(), `${url}/`);
});

test("it asks for the token until it gets the right one", async (t) => {
  const { link } = await busyServer(t, ["--admin-token", "open-sesame"]);
  const page = await visit(t, browser, link, { expected: /status of 401/ });
  await page.getByLabel("Admin token").fill("open-s€same");
  await page.keyboard.press("Enter");
  await page.getByText("That is not the admin token").waitFor();
  await page.reload();
  await page.getByLabel("Admin token").fill("open-sesame");
  await page.keyboard.press("Enter");
  await page.fill("#key-fields [name=user]", HOSTILE);
  await page.keyboard.press("Enter");
  await page.getByText("1 of 1 used").waitFor();
  assert.equal(await page.locator("img").count(), 0);
});

test("rows hold still under the pointer and a selection stays, while figures go on", async (t) => {
  const { link, check } = await busyServer(t);
  const page = await visit(t, browser, link);
  const card = page.getByRole("region", { name: "user", exact: true });
  await card.locator("h2").selectText();
  await card.locator("tbody button").hover();
  for (let turn = 0; turn < 9; turn++) await check({ user: "busier" });
  await card.getByText("11 refused").waitFor();
  assert.deepEqual(await card.locator("code").allTextContents(), [HOSTILE]);
  assert.equal(await page.evaluate(() => getSelection().toString().trim()), "user");
  await page.mouse.move(0, 0);
  await card.locator("tbody tr:first-child", { hasText: "busier" }).waitFor();
});

test("a reload keeps what is typed, and a broken one is shown until it is mended", async (t) => {
  const { url, link, file } = await busyServer(t);
  const page = await visit(t, browser, link);
  const isLoaded = async () => (await (await fetch(`${url}/metrics`)).text()).match(/^fixwin_last_reload_successful (.)/m)[1];
  await page.fill("#key-fields [name=token]", "s3cret");
  writeFileSync(file, "rules: [{ name: a, limit: many, window: 1m }]");
  await page.getByText("the old rules are still in force").waitFor();
  assert.match(await page.textContent("#notices pre"), /limit/);
  assert.equal(await isLoaded(), "0");
  writeFileSync(file, POLICY.replace("rules:", "rules:\n  - { name: first, limit: 1, window: 1m, per: team }"));
  await page.locator("#key-fields [name=team]").waitFor();
  await page.getByText("the old rules are still in force").waitFor({ state: "detached" });
  assert.equal(await page.inputValue("#key-fields [name=token]"), "s3cret");
  assert.equal(await isLoaded(), "1");
});

test("it says when the store is down, and what that does to requests", async (t) => {
  const { link } = await busyServer(t, ["--store", `redis://127.0.0.1:${await freePort()}`]);
  const page = await visit(t, browser, link);
  await page.getByText("Redis, down").waitFor();
  await page.getByText("each node goes on counting by itself").waitFor();
  assert.equal(await page.textContent("#degraded"), "8");
});

test("it says when the node is stopped or a proxy answers for it, until it is back", async (t) => {
  const { link, signal } = await busyServer(t);
  const page = await visit(t, browser, link, { expected: /status of 502/ });
  const warning = page.getByText("The node does not answer, so these figures are old.");
  await page.getByText("disk, up").waitFor();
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
  const page = await visit(t, browser, link);
  await page.getByText("Exempt from every rule: path is /healthz.").waitFor();
  const [, body, target] = (await page.textContent("#notices pre")).match(/^curl -d '(.*)' (\S+)$/);
  await fetch(target, { method: "POST", body });
  await page.getByRole("region", { name: "user", exact: true }).getByText("1 allowed").waitFor();
  assert.equal(await page.locator("#notices pre").count(), 0);
});
