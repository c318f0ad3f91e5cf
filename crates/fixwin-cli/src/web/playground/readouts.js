import { fill, html, row } from "../dom.js";
import { figure, percent } from "../format.js";

const NAMES = ["User A", "User B", "Attacker"];

/** @param {Outcome} outcome */
export function showReadouts({ run, steps, outlook, policy }) {
  fill(
    "#clients",
    ...run.clients.map(({ allowed, refused, sent }, client) =>
      row(NAMES[client], figure(allowed), figure(refused), percent(refused, sent)),
    ),
  );
  const scale = run.scale > 1 ? ` Each simulated request stands for ${figure(run.scale)}.` : "";
  fill("#run-length", `Over the whole run of ${run.windows.length} windows.${scale}`);
  fill(
    "#steps",
    ...steps.map(({ title, working, result }, index) =>
      row(html("span", {}, `${index + 1}. ${title}`, html("small", {}, working)), result),
    ),
  );
  fill("#outlook", outlook);
  fill("#policy", policy);
  fill("#copy", "Copy");
}
