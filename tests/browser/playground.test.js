import assert from "node:assert/strict";
import { after, test } from "node:test";
import { serve } from "../server.js";
import { fitsItsWidth, launch, visit } from "./browser.js";

const server = await serve("rules: [{ name: global, limit: 5, window: 3660d }]");
const browser = await launch();
after(async () => {
  await browser.close();
  server.stop();
});

const settled = (page) => page.waitForSelector('main[aria-busy="false"]');

async function open(t, query = "", options = {}) {
  const page = await visit(t, browser, `${server.url}/playground${query}`, options);
  await settled(page);
  return page;
}

async function figures(page) {
  await settled(page);
  const refused = (await page.locator("#clients td:last-child").allTextContents()).map(parseFloat);
  const lanes = await page.locator("#timeline .refused").evaluateAll((paths) => paths.map((path) => path.getAttribute("d")));
  // Where each client's fourth refused stretch begins, in pixels.
  const refusalStarts = lanes.map((outline) => parseFloat(outline.split("M")[4]));
  return { refused, refusalStarts, stretch: Number((await page.textContent("#busiest")).match(/That is ([\d.]+) L/)[1]) };
}

function near(actual, expected, tolerance) {
  assert.ok(Math.abs(actual - expected) <= tolerance, `${actual} is not within ${tolerance} of ${expected}`);
}

test("each scene shows what its story says", async (t) => {
  const page = await open(t);
  for (const [scene, refused, stretch] of [
    ["Twice the limit", undefined, 2],
    ["The retry crowd", undefined, 2],
    ["Rotating accounts", [0, 0, 0], 2],
    ["Both limits together", [0, 0, 67], undefined],
    ["More users, same picture", [50, 50, 50], 1],
    ["The innocent are refused", [50, 50, 50], 1],
  ]) {
    await page.getByRole("button", { name: scene }).click();
    const shown = await figures(page);
    assert.equal(await page.textContent("#scene-title"), scene);
    refused?.forEach((share, client) => near(shown.refused[client], share, 3));
    if (stretch) near(shown.stretch, stretch, 0.1);
  }
  assert.match(await page.textContent("#steps"), /579 req\/s.*5,788 per 5s.*2\.5 s/);
  assert.match(await page.textContent(".client.attacker"), /1,736 req\/s/);
  assert.match(await page.textContent("#dot-scale"), /One dot stands for \d+ requests/);

  const live = await fetch(`${server.url}/v1/peek`, { method: "POST", body: "{}" });
  assert.equal((await live.json()).rules[0].used, 0);
});

test("each weakness has a switch that cures it", async (t) => {
  const page = await open(t);
  for (const [scene, field, isCured] of [
    ["The innocent are refused", "per: ip", ({ refused }) => refused[0] < 2],
    ["Twice the limit", "sliding: true", ({ stretch }) => stretch <= 1],
    ["The retry crowd", "retry_jitter: 5s", ({ stretch }) => stretch < 1.7],
    ["All reset at once", "stagger: true", ({ refusalStarts }) => Math.abs(refusalStarts[0] - refusalStarts[1]) > 3],
    ["Rotating accounts", "newcomers: 1000", ({ refused, stretch }) => refused[0] === 0 && stretch < 1],
  ]) {
    await page.getByRole("button", { name: scene }).click();
    await page.getByRole("switch").check();
    const shown = await figures(page);
    assert.ok(isCured(shown), `${scene}: ${JSON.stringify(shown)}`);
    assert.ok((await page.textContent("#policy")).includes(field));
    assert.equal(await page.textContent("#scene-title"), scene);
  }
});

test("a change shows at once and survives in the URL", async (t) => {
  const page = await open(t, "", { permissions: ["clipboard-read", "clipboard-write"] });
  await page.getByLabel("Daily users").fill("2_000_000");
  await page.getByLabel("Shared", { exact: true }).press("ArrowLeft");
  await settled(page);
  await page.reload();
  await settled(page);
  await page.getByRole("button", { name: "Copy" }).click();
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /limit: 5788\n[^]*limit: 11575\n/);
});

test("bad input is explained beside its control", async (t) => {
  const page = await open(t, "", { expected: /status of 400/ });
  for (const [name, bad, good] of [["dau", "0", "9"], ["peak", "NaN", "2"], ["attack", "-1", "6"], ["window", "<b>", "1s"]]) {
    await page.fill(`[name=${name}]`, bad);
    await settled(page);
    assert.ok((await page.textContent(`#${name}-error`)).includes(`"${bad}" is not`));
    await page.fill(`[name=${name}]`, good);
    await settled(page);
    assert.equal(await page.textContent(`#${name}-error`), "");
  }
});

test("the animation runs, pauses and restarts", async (t) => {
  const page = await open(t);
  await page.waitForSelector(".counter.shared.full");
  await page.getByRole("button", { name: "Pause" }).click();
  await page.getByRole("button", { name: "Restart" }).click();
  await page.waitForTimeout(300);
  assert.equal(await page.textContent("#countdown"), "boundary in 5.0 s");
  assert.equal(await page.locator(".counter.full").count(), 0);
});

test("on a phone with reduced motion it fits and stands still", async (t) => {
  const page = await open(t, "?counters=both", { viewport: { width: 360, height: 740 }, reducedMotion: "reduce" });
  assert.equal(await page.textContent("#pause"), "Play");
  assert.match(await page.textContent(".counter.attacker"), /FULL/);
  assert.ok(await fitsItsWidth(page));
});
