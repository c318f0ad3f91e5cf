// Tokens that PyJWT made, against a local JWKS server.

import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { binary, scratchFolder, serve } from "../server.js";

process.env.JWT_SECRET = "0123456789abcdef".repeat(4);
const made = execFileSync(".venv/bin/python", ["tests/clients/issuer.py", process.env.JWT_SECRET]);
const { keys, secretKey, ann, annBySecret, bob, unknownKeys, bad } = JSON.parse(made);

/** The example with other keys, and with a window whose boundary no test meets. */
const example = (source) =>
  readFileSync("examples/paid-tiers-jwt.yaml", "utf8").replace(/jwks: .*/, source).replaceAll("window: 1h", "window: 3660d");

const fixwin = async (...args) => (await promisify(execFile)(binary, args)).stdout;
const headers = (token) => ({ authorization: `Bearer ${token}` });
const attributes = (token) => ({ ip: "192.0.2.1", "header.authorization": `Bearer ${token}` });
const whyNot = async (server, token) => (await (await server.post("/v1/explain", { attributes: attributes(token) })).json()).jwt_error;

/** The rule that a response reports, and its count. */
function counted({ headers }) {
  return `${headers.get("x-ratelimit-resource")} ${headers.get("x-ratelimit-used")}/${headers.get("x-ratelimit-limit")}`;
}
const spend = async (server, token) => counted(await fetch(`${server.url}/v1/auth`, { headers: headers(token) }));

async function eventually(condition) {
  const deadline = Date.now() + 40_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${condition}`);
    await setTimeout(50);
  }
}

/** Serves `issuer.keys`, or whatever `issuer.fault` answers, and counts the calls. */
async function startIssuer(t, published, tls) {
  const issuer = { keys: published, calls: 0 };
  const answer = (_, response) => {
    issuer.calls++;
    if (issuer.fault) return issuer.fault(response);
    response.end(JSON.stringify({ keys: issuer.keys }));
  };
  const server = tls ? https.createServer(tls, answer) : http.createServer(answer);
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  issuer.url = `${tls ? "https" : "http"}://127.0.0.1:${server.address().port}`;
  issuer.field = `jwks: ${issuer.url}/jwks.json`;
  return issuer;
}

async function start(t, policy, flags) {
  const server = await serve(policy, flags);
  t.after(server.stop);
  return server;
}

test("a subject is counted through a key rotation, and the withdrawn key stops counting", async (t) => {
  const issuer = await startIssuer(t, [keys.RS256]);
  const server = await start(t, example(issuer.field));
  assert.equal(await spend(server, ann.RS256), "account 1/1000");
  assert.equal(await spend(server, bob), "account 1/10000");

  issuer.keys = [keys.RS256, keys.ES256];
  await eventually(async () => (await whyNot(server, ann.ES256)) === null);
  assert.equal(await spend(server, ann.ES256), "account 2/1000");
  assert.equal(await spend(server, ann.RS256), "account 3/1000");

  issuer.keys = [keys.ES256, keys.EdDSA];
  await eventually(async () => (await whyNot(server, ann.EdDSA)) === null);
  assert.equal(await spend(server, ann.RS256), "anonymous 1/60");
  assert.equal(await spend(server, ann.EdDSA), "account 4/1000");
});

test("every algorithm counts, and forged and expired tokens buy nothing", async (t) => {
  const issuer = await startIssuer(t, [...Object.values(keys), secretKey]);
  const server = await start(t, example(issuer.field));
  for (const [index, [algorithm, token]] of Object.entries(ann).entries()) {
    assert.equal(await spend(server, token), `account ${index + 1}/1000`, algorithm);
  }
  for (const [index, [flaw, token]] of Object.entries(bad).entries()) {
    assert.equal(await spend(server, token), `anonymous ${index + 1}/60`, flaw);
  }
  assert.match(await whyNot(server, bad["the public key as a secret"]), /HS256, which its key is not for/);
});

test("every front end reaches the subject's counter, and a block on it holds", async (t) => {
  const api = await startIssuer(t, []);
  const server = await start(t, example("secret_env: JWT_SECRET"), ["--upstream", api.url, "--proxy-listen", "0"]);
  const [first, second, third] = annBySecret;
  assert.equal(counted(await fetch(server.proxy, { headers: headers(first) })), "account 1/1000");
  assert.equal(await spend(server, second), "account 2/1000");
  assert.equal(counted(await server.post("/v1/check", { attributes: attributes(third) })), "account 3/1000");
  assert.equal(counted(await server.post("/v1/check", { attributes: { "jwt.sub": "ann" } })), "account 4/1000");
  const entries = [{ key: "header.authorization", value: `Bearer ${first}` }];
  const envoy = await (await server.post("/json", { domain: "api", descriptors: [{ entries }] })).json();
  assert.equal(envoy.statuses[0].limitRemaining, 995);
  assert.equal(counted(await fetch(`${server.proxy}/?jwt.sub=ann`, { headers: { "jwt.sub": "ann" } })), "anonymous 1/60");

  assert.ok((await server.post("/v1/adjustments", { block: { "jwt.sub": "ann" } })).ok);
  assert.equal((await fetch(server.proxy, { headers: headers(first) })).status, 403);
});

test("a flood of unknown key ids brings no more than one fetch in 5 seconds", async (t) => {
  const issuer = await startIssuer(t, [keys.RS256]);
  const started = Date.now();
  const server = await start(t, example(issuer.field));
  for (const token of unknownKeys) assert.match(await spend(server, token), /^anonymous/);
  assert.ok(issuer.calls <= 1 + (Date.now() - started) / 5000, `${issuer.calls} fetches`);
});

test("the last good keys outlast the issuer's faults and a reload", async (t) => {
  const issuer = await startIssuer(t, [keys.RS256]);
  const policy = example(`${issuer.field}\n  refresh: 1s`);
  const server = await start(t, policy);
  const faults = [
    (response) => response.end("<html>"),
    (response) => response.end(`{"keys": []${" ".repeat(2 << 20)}}`),
    (response) => response.destroy(),
    (response) => response.writeHead(503).end('{"keys": []}'),
  ];
  for (const fault of faults) {
    const before = issuer.calls;
    issuer.fault = fault;
    // The second call shows that the first has been dealt with.
    await eventually(() => issuer.calls >= before + 2);
    assert.equal(await whyNot(server, ann.RS256), null);
  }
  writeFileSync(server.file, policy.replace("limit: 1000\n", "limit: 1001\n"));
  await eventually(async () => (await (await fetch(`${server.url}/metrics`)).text()).match(/reloads\S*"loaded"} 1\n/));
  assert.equal(await spend(server, ann.RS256), "account 1/1001");

  Object.assign(issuer, { fault: null, keys: [] });
  await eventually(() => whyNot(server, ann.RS256));
});

test("a node starts while its issuer hangs, and gets the keys later", async (t) => {
  const issuer = await startIssuer(t, [keys.RS256]);
  issuer.fault = () => {};
  const server = await start(t, example(issuer.field));
  assert.match(await whyNot(server, ann.RS256), /no keys yet: .*timeout/);
  issuer.fault = null;
  await eventually(async () => (await whyNot(server, ann.RS256)) === null);
});

test("a JWKS file is read again", async (t) => {
  const file = `${scratchFolder()}/keys.json`;
  writeFileSync(file, JSON.stringify({ keys: [keys.RS256] }));
  const server = await start(t, example(`jwks: ${file}\n  refresh: 1s`));
  assert.equal(await spend(server, ann.RS256), "account 1/1000");
  writeFileSync(file, JSON.stringify({ keys: [keys.EdDSA] }));
  await eventually(() => whyNot(server, ann.RS256));
  assert.equal(await spend(server, ann.EdDSA), "account 2/1000");
});

test("explain fetches over https from a trusted server only, and validate and replay fetch nothing", async (t) => {
  const cwd = scratchFolder();
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=issuer -keyout key -out cert
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE`;
  execFileSync("openssl", request.split(/\s+/), { cwd, stdio: "pipe" });
  const issuer = await startIssuer(t, [keys.RS256], { key: readFileSync(`${cwd}/key`), cert: readFileSync(`${cwd}/cert`) });
  const file = `${cwd}/policy.yaml`;
  writeFileSync(file, example(issuer.field));
  const explain = (token) => fixwin("explain", "--config", file, `header.authorization=Bearer ${token}`);
  assert.match(await explain(bob), /no keys yet: .*certificate/);

  process.env.SSL_CERT_FILE = `${cwd}/cert`;
  assert.match(await fixwin("validate", "--strict", file), /verified with keys from 127.0.0.1/);
  await fixwin("replay", "--config", file, "examples/access.log");
  assert.equal(issuer.calls, 0);
  assert.match(await explain(bob), /account: applies, 10,000 per/);
  assert.match(await explain(bad.expired), /^No claims: the token expired \d+ s ago/);
});
