import { fill, find, svg } from "../dom.js";
import { figure } from "../format.js";

const LEFT = 56;
const TOP = 22;
const FLOOR = 160;
const LANE = 17;
const LANE_NAMES = ["User A", "User B", "Attacker"];

/**
 * Draws the whole run, and gives the function that moves the playhead to a time in seconds.
 * @param {Run} run
 * @returns {(time: number) => void}
 */
export function setTimeline(run) {
  const right = find("#timeline", SVGSVGElement).clientWidth - 4;
  const seconds = run.window_s * run.windows.length;
  const ceiling = Math.max(2 * run.limit, run.busiest_stretch);
  const bottom = FLOOR + 8 + 3 * LANE;
  /** @param {number} time */
  const x = (time) => LEFT + ((right - LEFT) * time) / seconds;
  /** @param {number} frame */
  const frameX = (frame) => x((frame * seconds) / run.frames.length);
  /** @param {number} count */
  const y = (count) => FLOOR - ((FLOOR - TOP) * count) / ceiling;
  /** @type {(text: string, level: number) => SVGElement} */
  const rowLabel = (text, level) => svg("text", { x: LEFT - 6, y: level + 4, "text-anchor": "end" }, text);

  const labelEvery = right < 600 ? 4 : 2;
  const boundaries = [...run.windows, "end"].flatMap((_, index) => {
    const at = x(index * run.window_s);
    const anchor = index === run.windows.length ? "end" : "middle";
    const label = svg("text", { x: at, y: bottom + 13, "text-anchor": anchor }, `${figure(index * run.window_s)} s`);
    return [svg("path", { class: "grid", d: `M${at} ${TOP}V${bottom}` }), ...(index % labelEvery ? [] : [label])];
  });
  const limits = ["L", "2 L"].flatMap((name, index) => {
    const level = y((index + 1) * run.limit);
    return [svg("path", { class: "limit", d: `M${LEFT} ${level}H${right}` }), rowLabel(name, level)];
  });
  const refusals = LANE_NAMES.flatMap((name, client) => {
    const top = FLOOR + 8 + client * LANE;
    const stretches = spans(run.frames.map(({ fates }) => fates[client][1] + fates[client][2] > 0));
    const d = stretches.map(([from, to]) => `M${frameX(from)} ${top}H${frameX(to)}v${LANE - 5}H${frameX(from)}z`);
    return [rowLabel(name, top + 6), svg("path", { class: "refused", d: d.join("") })];
  });

  const curve = run.frames.map(({ stretch }, frame) => `L${frameX(frame + 1).toFixed(1)} ${y(stretch).toFixed(1)}`);
  const peakX = x(run.busiest_stretch_end_s);
  const peakY = y(run.busiest_stretch);
  const fromX = x(Math.max(0, run.busiest_stretch_end_s - run.window_s));
  const times = `${(run.busiest_stretch / run.limit).toFixed(2)} L`;
  const peakLabel = { class: "peak", x: Math.min(Math.max(peakX, LEFT + 44), right - 44), y: peakY - 9 };
  const playhead = svg("path", { class: "playhead", d: `M0 ${TOP}V${bottom}` });
  fill(
    "#timeline",
    ...boundaries,
    svg("rect", { class: "busiest", x: fromX, y: TOP, width: peakX - fromX, height: FLOOR - TOP }),
    svg("path", { class: "allowed", d: `M${LEFT} ${FLOOR}${curve.join("")}V${FLOOR}z` }),
    ...limits,
    ...refusals,
    svg("circle", { class: "peak", cx: peakX, cy: peakY, r: 4 }),
    svg("text", { ...peakLabel, "text-anchor": "middle" }, `busiest: ${times}`),
    playhead,
  );
  const counts = `${figure(run.busiest_stretch)} requests within ${figure(run.window_s)} s`;
  fill("#busiest", `The busiest stretch let through ${counts}. That is ${times}, where L is ${figure(run.limit)}.`);
  return (time) => playhead.setAttribute("transform", `translate(${x(time)})`);
}

/**
 * The start and end of each run of true.
 * @param {boolean[]} flags
 */
function spans(flags) {
  const starts = flags.flatMap((flag, index) => (flag && !flags[index - 1] ? [index] : []));
  return starts.map((start) => [start, [...flags, false].indexOf(false, start)]);
}
