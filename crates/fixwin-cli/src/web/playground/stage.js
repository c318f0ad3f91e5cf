// The animation. It is a pure function of the run and the time, so pausing is only not asking.

import { fill, find } from "../dom.js";
import { compact, figure } from "../format.js";
import { dotsOf } from "./dots.js";

const TRIP_SECONDS = 1.5;
const BOUNCE_SECONDS = 0.6;
const ALLOWED = 0;
const REFUSED_BY_OWN = 1;
const ATTACKER = 2;

const stage = find("#stage", HTMLElement);
const canvas = find("#stage canvas", HTMLCanvasElement);
const server = find(".server", HTMLElement);
const clients = [...stage.querySelectorAll("div")].filter((box) => box.matches(".client"));
const counters = [...stage.querySelectorAll("div")].filter((box) => box.matches(".counter"));

/**
 * Sets the stage for `run`, and gives the function that draws it at a time in seconds.
 * @param {Run} run
 * @param {URLSearchParams} settings
 * @returns {(time: number) => void}
 */
export function setStage(run, settings) {
  const { dots, requestsPerDot } = dotsOf(run);
  const limits = [run.user_limit, run.user_limit, run.user_limit, run.global_limit];
  const rotates = settings.has("rotate");
  counters.forEach((counter, index) => (counter.hidden = limits[index] === null));
  clients.forEach((client, index) => {
    const habit = index === ATTACKER && settings.has("attacker") ? "\nin bursts" : "";
    write(client, "span", `${compact(run.clients[index].rate_rps)} req/s${habit}`);
  });
  fill("#dot-scale", `One dot stands for ${figure(requestsPerDot)} ${requestsPerDot === 1 ? "request" : "requests"}.`);

  return (time) => {
    const windows = time / run.window_s;
    const { levels, stretch } = run.frames[Math.floor((windows / run.windows.length) * run.frames.length)];
    counters.forEach((counter, index) =>
      drawCounter(counter, levels[index], limits[index] ?? 1, run.scale, rotates && index === ATTACKER),
    );
    const load = stretch / run.limit;
    write(server, "strong", `${load.toFixed(2)} L`);
    write(server, "span", `in the last ${figure(run.window_s)} s`);
    server.classList.toggle("overloaded", load > 1.1);
    fill("#window-number", `Window ${Math.floor(windows) + 1} of ${run.windows.length}`);
    fill("#countdown", `boundary in ${((1 - (windows % 1)) * run.window_s).toFixed(1)} s`);
    find("#window-progress", HTMLProgressElement).value = windows % 1;
    drawDots(dots, time);
  };
}

/**
 * @param {HTMLElement} counter
 * @param {number} used
 * @param {number} limit
 * @param {number} scale the requests that one simulated request stands for
 * @param {boolean} isAlwaysNew
 */
function drawCounter(counter, used, limit, scale, isAlwaysNew) {
  const isFull = used > 0 && used + scale > limit;
  const name = counter.matches(".shared") ? "shared" : "own";
  counter.classList.toggle("full", isFull);
  counter.querySelector("i")?.style.setProperty("transform", `scaleY(${Math.min(used / limit, 1)})`);
  write(counter, "small", isFull ? "FULL" : name);
  write(counter, "b", isAlwaysNew ? "new" : compact(used));
  write(counter, "span", isAlwaysNew ? "each time" : `of ${compact(limit)}`);
}

/**
 * @param {import("./dots.js").Dot[]} dots
 * @param {number} time
 */
function drawDots(dots, time) {
  const pen = canvas.getContext("2d");
  if (!pen) return;
  canvas.width = stage.clientWidth * devicePixelRatio;
  canvas.height = stage.clientHeight * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);

  const style = getComputedStyle(stage);
  const hues = ["--user-a", "--user-b", "--attacker"].map((name) => style.getPropertyValue(name));
  const red = style.getPropertyValue("--refused");
  const start = clients[0].offsetWidth;
  const end = server.offsetLeft;
  const [own, shared] = [counters[0], counters[3]].map((counter) => (counter.hidden ? null : counter));
  const lastGate = shared ?? own ?? server;
  const exit = lastGate.offsetLeft + lastGate.offsetWidth;
  const speed = (end - start) / TRIP_SECONDS;
  const radius = stage.clientWidth < 500 ? 2.3 : 3.5;
  const lanes = clients.map((client) => client.offsetTop + client.offsetHeight / 2);
  const middle = lanes[1];
  /** Past the counters, the lanes run together into the server. @type {(x: number, y: number) => number} */
  const funnel = (x, y) => y + (middle - y) * 0.5 * Math.max(0, (x - exit) / (end - exit));

  pen.strokeStyle = style.getPropertyValue("--line");
  for (const y of lanes) {
    pen.moveTo(start, y);
    pen.lineTo(exit, y);
    pen.lineTo(end, funnel(end, y));
  }
  pen.stroke();

  pen.lineWidth = radius / 2;
  for (const dot of dots) {
    const age = time - dot.time;
    if (age < -TRIP_SECONDS) break;
    if (age > TRIP_SECONDS) continue;
    const gate = (dot.fate === REFUSED_BY_OWN && own ? own : lastGate).offsetLeft - radius;
    const y = lanes[dot.client] + dot.sway * 26;
    pen.beginPath();
    if (dot.fate === ALLOWED || age < 0) {
      const x = gate + age * speed;
      if (x < start || x > end) continue;
      pen.globalAlpha = 0.9;
      pen.fillStyle = hues[dot.client];
      pen.arc(x, funnel(x, y), radius, 0, 2 * Math.PI);
      pen.fill();
    } else if (age < BOUNCE_SECONDS) {
      const progress = age / BOUNCE_SECONDS;
      const flown = progress * (2 - progress);
      pen.globalAlpha = 1 - progress ** 2;
      pen.strokeStyle = red;
      cross(pen, gate - flown * speed * 0.16, y + flown * dot.sway * 16, radius);
    }
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number} x
 * @param {number} y
 * @param {number} size
 */
function cross(pen, x, y, size) {
  for (const slope of [size, -size]) {
    pen.moveTo(x - size, y - slope);
    pen.lineTo(x + size, y + slope);
  }
  pen.stroke();
}

/**
 * @param {HTMLElement} box
 * @param {string} tag
 * @param {string} text
 */
function write(box, tag, text) {
  box.querySelector(tag)?.replaceChildren(text);
}
