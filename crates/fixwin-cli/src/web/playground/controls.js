// The form, whose field names are the flags of `fixwin simulate`.

import { fill, find } from "../dom.js";

const form = find("#controls", HTMLFormElement);
const inputs = [...form.querySelectorAll("input")].filter((input) => input.name);
const slider = find("#attack-slider", HTMLInputElement);
const attack = find("[name=attack]", HTMLInputElement);

/** What differs from the defaults. */
export function readSettings() {
  const changed = inputs.filter((input) =>
    input.type === "text" ? input.value !== input.defaultValue : input.checked && !input.defaultChecked,
  );
  return new URLSearchParams(changed.map((input) => [input.name, input.value]));
}

/** @param {URLSearchParams} settings */
export function writeSettings(settings) {
  form.reset();
  for (const input of inputs) {
    const value = settings.get(input.name);
    if (value === null) continue;
    if (input.type === "text") input.value = value;
    else if (input.value === value) input.checked = true;
  }
  slider.value = attack.value;
}

/** @param {() => void} listener */
export function onChange(listener) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target === slider) attack.value = slider.value;
    if (target === attack) slider.value = attack.value;
    listener();
  });
}

/**
 * Shows a problem beside its control, or above the stage if it has none. Clears any other.
 * @param {{ message: string, field?: string, cause?: string }} [problem]
 */
export function showProblem(problem) {
  let isPlaced = false;
  for (const input of inputs.filter((input) => input.hasAttribute("aria-describedby"))) {
    const isWrong = input.name === problem?.field;
    input.setAttribute("aria-invalid", String(isWrong));
    fill(`#${input.name}-error`, ...(isWrong ? [problem?.cause ?? ""] : []));
    isPlaced ||= isWrong;
  }
  fill("#problem", ...(problem && !isPlaced ? [problem.message] : []));
}
