// Settings go to the simulator; what comes back is played in real time.

import { fill, find, html } from "../dom.js";
import { onChange, readSettings, showProblem, writeSettings } from "./controls.js";
import { showReadouts } from "./readouts.js";
import { ownScene, scenes } from "./scenes.js";
import { setStage } from "./stage.js";
import { setTimeline } from "./timeline.js";

/** Where a still picture is taken, in windows: late in the second one, when most is happening. */
const STILL = 1.7;
const prefersStill = matchMedia("(prefers-reduced-motion: reduce)").matches;
const main = find("main", HTMLElement);
const cureSwitch = find("#cure", HTMLInputElement);

/** @type {{ run: Run, painters: ((time: number) => void)[] } | undefined} */
let show;
/** In windows, so that a change of their length keeps the place. */
let position = 0;
let scene = ownScene;
let isPaused = false;
let isLoading = false;

const sceneButtons = scenes.map((choice) => {
  const button = html("button", { type: "button" }, choice.title);
  button.addEventListener("click", () => {
    scene = choice;
    writeSettings(new URLSearchParams(scene.settings));
    restart();
    refresh();
  });
  return button;
});

/**
 * Whether `settings` are the form's.
 * @param {string | undefined} settings
 */
const isShown = (settings) => settings !== undefined && `${new URLSearchParams(settings)}` === `${readSettings()}`;

function refresh() {
  const query = readSettings().toString();
  history.replaceState(null, "", query ? `?${query}` : location.pathname);
  // A cure may have the settings of another scene, so the scene stays while it fits.
  const cured = scenes.filter(({ cure }) => isShown(cure?.settings));
  const fitting = [...scenes.filter(({ settings }) => isShown(settings)), ...cured];
  scene = fitting.includes(scene) ? scene : (fitting[0] ?? ownScene);
  sceneButtons.forEach((button, index) => button.setAttribute("aria-pressed", String(scenes[index] === scene)));
  cureSwitch.checked = cured.includes(scene);
  find("#cure-switch", HTMLElement).hidden = !scene.cure;
  fill("#cure-name", "Cure it: ", html("code", {}, scene.cure?.name ?? ""));
  fill("#scene-title", scene.title);
  fill("#scene-story", (cureSwitch.checked && scene.cure?.story) || scene.story);
  if (!isLoading) load();
}

/** One request at a time, and then another if the settings have moved on meanwhile. */
async function load() {
  const settings = readSettings();
  isLoading = true;
  main.ariaBusy = "true";
  try {
    const response = await fetch(`playground/run?${settings}`);
    const body = await response.json();
    showProblem(response.ok ? undefined : body);
    if (response.ok) present(body, settings);
  } catch (error) {
    showProblem({ message: `The simulator did not answer: ${error}` });
  }
  if (settings.toString() !== readSettings().toString()) return load();
  isLoading = false;
  main.ariaBusy = "false";
}

/**
 * @param {Outcome} outcome
 * @param {URLSearchParams} settings
 */
function present(outcome, settings) {
  showReadouts(outcome);
  show = { run: outcome.run, painters: [setStage(outcome.run, settings), setTimeline(outcome.run)] };
  paint();
}

function paint() {
  if (!show) return;
  position %= show.run.windows.length;
  for (const painter of show.painters) painter(position * show.run.window_s);
}

/**
 * @param {number} now in milliseconds
 * @param {number} before
 */
function tick(now, before = now) {
  if (show && !isPaused) {
    position += (now - before) / 1000 / show.run.window_s;
    paint();
  }
  requestAnimationFrame((next) => tick(next, now));
}

function restart() {
  position = prefersStill && isPaused ? STILL : 0;
  paint();
}

/** @param {boolean} paused */
function pause(paused) {
  isPaused = paused;
  fill("#pause", paused ? "Play" : "Pause");
}

async function copyPolicy() {
  const policy = find("#policy", HTMLElement);
  getSelection()?.selectAllChildren(policy);
  try {
    await navigator.clipboard.writeText(policy.textContent ?? "");
    fill("#copy", "Copied");
  } catch {
    // Browsers offer the clipboard only over HTTPS and on loopback.
    fill("#copy", "Selected");
  }
}

fill("#scenes", ...sceneButtons);
find("#pause", HTMLElement).addEventListener("click", () => pause(!isPaused));
find("#restart", HTMLElement).addEventListener("click", restart);
find("#copy", HTMLElement).addEventListener("click", copyPolicy);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paint);
addEventListener("resize", () => {
  if (show) show.painters[1] = setTimeline(show.run);
  paint();
});
cureSwitch.addEventListener("change", () => {
  writeSettings(new URLSearchParams((cureSwitch.checked && scene.cure?.settings) || scene.settings));
  refresh();
});
onChange(refresh);
writeSettings(new URLSearchParams(location.search));
pause(prefersStill);
restart();
refresh();
requestAnimationFrame(tick);
