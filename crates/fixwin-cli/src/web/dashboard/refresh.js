// When the page is drawn: every second, and at once after the operator has done something.

import { NoAnswer, Rejection, read } from "./admin.js";

const PAUSE_MS = 1000;
const COSTLY_PAUSE_MS = 5000;
/** A long audit takes long to search, so it is asked for less often. */
const COSTLY_PAUSE_FACTOR = 30;
const TIMED_OUT = 504;

/** @typedef {(isRoutine: boolean) => void} Draw */

/** @type {() => Promise<Draw>} */
let load;
let turns = 0;
let timer = 0;
/** @type {Map<string, unknown>} */
let costly = new Map();

/** @param {typeof load} loader fetches what the page shows, and gives the function that draws it */
export function keepFresh(loader) {
  load = loader;
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
}

export function refresh() {
  costly = new Map();
  return takeTurn(false);
}

/** Until the next `refresh`. */
export const pause = () => clearTimeout(timer);

/** @param {boolean} isRoutine */
async function takeTurn(isRoutine) {
  pause();
  const turn = ++turns;
  const draw = await load();
  // A slow answer must not be drawn over a later one.
  if (turn !== turns) return;
  timer = setTimeout(() => document.hidden || takeTurn(true), PAUSE_MS);
  draw(isRoutine);
}

/**
 * As `read`, for an answer that takes the store too much work to give every second.
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function readCostly(path, body) {
  const [answers, id] = [costly, JSON.stringify([path, body])];
  if (!answers.has(id)) {
    const asked = performance.now();
    answers.set(id, await read(path, body).catch(blameOnlyThisPart));
    setTimeout(() => answers.delete(id), Math.max(COSTLY_PAUSE_MS, COSTLY_PAUSE_FACTOR * (performance.now() - asked)));
  }
  return /** @type {T} */ (answers.get(id));
}

/**
 * A slow answer to a costly question must not keep the rest of the page from being shown.
 * @param {unknown} error
 */
function blameOnlyThisPart(error) {
  throw error instanceof NoAnswer ? new Rejection(TIMED_OUT, "The node did not give this in time.") : error;
}
