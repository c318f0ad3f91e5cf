import { spawn } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const binary = join(process.env.CARGO_TARGET_DIR ?? "target", "debug", "fixwin");

/** A folder that is removed when the tests end. */
export function scratchFolder() {
  const folder = mkdtempSync(join(tmpdir(), "fixwin-"));
  process.on("exit", () => rmSync(folder, { recursive: true }));
  return folder;
}

/** Starts `fixwin serve` on free ports, and gives the URLs that it prints. */
export function serve(policy, flags = []) {
  const file = join(scratchFolder(), "policy.yaml");
  writeFileSync(file, policy);
  const child = spawn(binary, ["serve", "--config", file, "--listen", "0", ...flags]);
  let log = "";
  return new Promise((resolve, reject) => {
    child.on("error", reject).on("exit", () => reject(new Error(log)));
    child.stderr.on("data", (chunk) => {
      log += chunk;
      if (!log.includes("try: ")) return;
      const [url, proxy] = [/listening on (\S+)/, /proxying (\S+)/].map((line) => log.match(line)?.[1]);
      resolve({ url, proxy, stop: () => child.kill("SIGKILL") });
    });
  });
}
