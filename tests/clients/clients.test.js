// Real clients, unchanged: each meets the limit once, waits as it is told, and succeeds.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { Octokit } from "@octokit/core";
import { throttling } from "@octokit/plugin-throttling";
import { scratchFolder, serve } from "../server.js";

const POLICY = "rules: [{ name: core, limit: 2, window: 5s, per: ip }]\nstatus_path: /rate_limit";
const LOGINS = "octocat octocat octocat";
const run = async (...command) => (await promisify(execFile)(...command)).stdout.trim();

const clients = {
  async curl(url) {
    const file = `${scratchFolder()}/user.json`;
    const logins = [];
    for (let call = 0; call < 3; call++) {
      await run("curl", ["-sf", "--retry", "1", "-o", file, `${url}/users/octocat`]);
      logins.push(JSON.parse(await run("cat", [file])).login);
    }
    return logins.join(" ");
  },
  urllib3: (url) => run(".venv/bin/python", ["tests/clients/call.py", "urllib3", url]),
  PyGithub: (url) => run(".venv/bin/python", ["tests/clients/call.py", "PyGithub", url]),
  async Octokit(baseUrl) {
    const throttle = { onRateLimit: () => true, onSecondaryRateLimit: () => assert.fail("taken for a secondary limit") };
    const octokit = new (Octokit.plugin(throttling))({ baseUrl, throttle });
    const logins = [];
    for (let call = 0; call < 3; call++) logins.push((await octokit.request("GET /users/octocat")).data.login);
    return logins.join(" ");
  },
};

for (const [name, callThrice] of Object.entries(clients)) {
  test(`${name} waits and succeeds`, async (t) => {
    const api = createServer((_, response) => response.setHeader("content-type", "application/json").end('{"login":"octocat"}'));
    await once(api.listen(0, "127.0.0.1"), "listening");
    const server = await serve(POLICY, ["--upstream", `http://127.0.0.1:${api.address().port}`, "--proxy-listen", "0"]);
    t.after(() => {
      server.stop();
      api.close();
    });
    await setTimeout(5020 - (Date.now() % 5000));
    assert.equal(await callThrice(server.proxy), LOGINS);
    const metrics = await (await fetch(`${server.url}/metrics`)).text();
    assert.match(metrics, /fixwin_requests_total\{outcome="refused"\} 1\n/);
  });
}
