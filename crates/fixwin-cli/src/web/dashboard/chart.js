// The bar chart.

import { svg } from "../dom.js";

const TOP = 16;
const FLOOR = 104;

/**
 * @param {object} chart
 * @param {string} chart.description what a screen reader says in its place
 * @param {{ title?: string, parts: Record<string, number> }[]} chart.bars The parts are stacked, and their names are classes.
 * @param {(most: number) => string} chart.scale names the height of the highest bar
 * @param {[string, string]} chart.ends the names of the first and last bar
 */
export function barChart({ description, bars, scale, ends }) {
  const most = Math.max(1, ...bars.map(({ parts }) => Object.values(parts).reduce((sum, part) => sum + part, 0)));
  const rectangles = bars.flatMap(({ title, parts }, index) => {
    const column = { x: `${(100 * index) / bars.length}%`, width: `${85 / bars.length}%` };
    let y = FLOOR;
    return Object.entries(parts).map(([name, part]) => {
      // Beside a high bar, a low one must still differ from none.
      const height = Math.max(1, ((FLOOR - TOP) * part) / most);
      return part > 0 && svg("rect", { ...column, class: name, y: (y -= height), height }, title && svg("title", {}, title));
    });
  });
  return svg(
    "svg",
    { class: "chart", role: "img", "aria-label": description },
    ...[TOP, FLOOR].map((y) => svg("line", { class: "grid", x2: "100%", y1: y, y2: y })),
    ...rectangles,
    svg("text", { y: TOP - 5 }, scale(most)),
    svg("text", { y: FLOOR + 13 }, ends[0]),
    svg("text", { x: "100%", y: FLOOR + 13, "text-anchor": "end" }, ends[1]),
  );
}
