// The chart of what one counter used on each day.

import { html } from "../dom.js";
import { target } from "./actions.js";
import { barChart } from "./chart.js";
import { note, orRejection } from "./parts.js";
import { readCostly } from "./refresh.js";
import { amount } from "./words.js";

/** A new customer's one day would otherwise fill the chart. */
const LEAST_DAYS = 30;
const DAY_MS = 86_400_000;

const dayAndMonth = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", timeZone: "UTC" });

/**
 * @param {CustomerCounter} counter
 * @param {CustomerQuery} query the one that found it
 */
export const daysChart = (counter, query) =>
  orRejection(async () => {
    /** @type {{ days: Day[] }} */
    const { days } = await readCostly("v1/history", target(counter, query));
    return days.length ? chart(days, counter) : [note("No use in the last 100 days.")];
  });

/**
 * @param {Day[]} days
 * @param {CustomerCounter} counter
 */
function chart(days, { start, currency }) {
  const isEarlier = (/** @type {Day} */ day) => Date.parse(day.start) < start * 1000;
  const bars = days.map((day) => ({
    title: `${dayAndMonth.format(Date.parse(day.date))}: ${amount(day.used, currency)}`,
    parts: { [isEarlier(day) ? "earlier" : "allowed"]: Number(day.used) },
  }));
  const blanks = Array(Math.max(0, LEAST_DAYS - days.length)).fill({ parts: {} });
  return [
    barChart({
      description: `Used on each day, from today back. ${bars.map(({ title }) => title).reverse().join("; ")}`,
      bars: [...blanks, ...bars],
      scale: (most) => `${amount(BigInt(most), currency)} a day`,
      ends: [dayAndMonth.format(Date.parse(days[0].date) - blanks.length * DAY_MS), "today"],
    }),
    days.some(isEarlier) && note(html("span", { class: "swatch earlier" }), "earlier", html("span", { class: "swatch" }), "this period"),
  ];
}
