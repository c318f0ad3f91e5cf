import assert from "node:assert/strict";
import { after, test } from "node:test";
import { serve } from "../server.js";
import { fitsItsWidth, launch, visit } from "./browser.js";

const POLICY = `
show: [user]
rules:
  - { name: user, limit: 1, window: 3660d, per: user }
  - { name: token, limit: 1, window: 3660d, per: token }
  - { name: global, limit: 100, window: 3660d }`;
const HOSTILE = "<img src=x onerror=alert(1)>";

const browser = await launch();
after(() => browser.close());

async function busyServer(t, flags) {
  const server = await serve(POLICY, flags);
  t.after(server.stop);
  const check = (attributes) => fetch(`${server.url}/v1/check`, { method: "POST", body: JSON.stringify({ attributes }) });
  for (let turn = 0; turn < 4; turn++) await Promise.all([check({ user: HOSTILE }), check({ token: "s3cret" })]);
  return { url: server.url, check };
}

test("it shows live figures, keys as text and secrets as digests", async (t) => {
  const { url, check } = await busyServer(t);
  const page = await visit(t, browser, url, { viewport: { width: 360, height: 740 } });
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

test("with the token, a key can be looked up and reset", async (t) => {
  const { url, check } = await busyServer(t, ["--admin-token", "open-sesame"]);
  const page = await visit(t, browser, url, { expected: /status of 401/ });
  await page.getByLabel("Admin token").fill("open-sesame");
  await page.keyboard.press("Enter");
  await page.fill("#key-fields [name=user]", HOSTILE);
  await page.getByRole("button", { name: "Look up" }).click();
  await page.getByText("user: 1 of 1 used").waitFor();
  await page.getByRole("button", { name: "Reset", exact: true }).click();
  await page.getByText("user: 0 of 1 used").waitFor();
  await page.getByRole("button", { name: /^Reset #/ }).click();
  await page.getByText("token: 0 of 1 used").waitFor();
  assert.equal((await check({ user: HOSTILE, token: "s3cret" })).status, 200);
});

test("it says when the store is down", async (t) => {
  const { url } = await busyServer(t, ["--store", "redis://127.0.0.1:1"]);
  const page = await visit(t, browser, url);
  await page.getByText("Redis, down").waitFor();
  assert.equal(await page.textContent("#degraded"), "8");
});
