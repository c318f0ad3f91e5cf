// The vendors' own clients, unchanged, through the example gateway.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { promisify } from "node:util";
import { serve } from "../server.js";
import { llmMock } from "./llm-mock.js";

const WINDOW_SECONDS = 4;
// A minute is too long to wait for, and a month could end during the test.
const POLICY = readFileSync("examples/llm-gateway.yaml", "utf8")
  .replaceAll("window: 1m", `window: ${WINDOW_SECONDS}s`)
  .replaceAll("window: month", "window: 3660d")
  .replace("rules:", "rules:\n  - { name: all-tokens, limit: 1_000_000, window: 3660d, per: auth.token, meter: tokens }");

// Input, cached input, writes to the cache and output, at the prices of `big-*`.
const CACHE_INSIDE = { input: 25, millionths: 5 * 3 + 6 + 70 * 15 };
const CACHE_BESIDE = { input: 4325, millionths: 25 * 3 + 1200 + 1125 + 70 * 15 };

for (const [vendor, calls, { input, millionths }] of [
  ["openai", 5, CACHE_INSIDE],
  ["azure", 5, CACHE_INSIDE],
  ["anthropic", 3, CACHE_BESIDE],
  ["google", 2, CACHE_INSIDE],
]) {
  test(`${vendor} sees the same streams, is charged exactly, and fails at once on a spent month`, async (t) => {
    const api = llmMock();
    await once(api.listen(0, "127.0.0.1"), "listening");
    const provider = `http://127.0.0.1:${api.address().port}`;
    const server = await serve(POLICY, ["--upstream", provider, "--proxy-listen", "0"]);
    t.after(() => {
      server.stop();
      api.close();
    });
    const script = ["tests/clients/llm.py", vendor, provider, server.proxy, server.url, `${WINDOW_SECONDS}`];
    const { stdout } = await promisify(execFile)(".venv/bin/python", script, { timeout: 90_000 });
    const { direct, proxied, ...outcome } = JSON.parse(stdout);
    assert.deepEqual(proxied, direct);
    assert.ok(direct.at(-1).length >= 3);
    const retries = vendor !== "google";
    const charged = Array(calls).fill([input + 70, millionths]);
    assert.deepEqual(outcome, { charged, refused_by: "budget", ...(retries && { spent: 2 * input + 150_070 }) });

    // The spent month was asked once, and the spent minute was waited out.
    const metrics = await (await fetch(`${server.url}/metrics`)).text();
    const refusals = (rule) => Number(metrics.match(`fixwin_decisions_total{rule="${rule}",outcome="refused"} (\\d+)`)[1]);
    assert.deepEqual([refusals("budget"), refusals("tokens")], [1, Number(retries)]);
    assert.match(metrics, /fixwin_missing_amounts_total\{meter="tokens"\} 0\n/);
  });
}
