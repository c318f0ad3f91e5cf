// What one entry of the history holds beside its address: typed text, and the pages of its lists. The back button
// finds it again. Browsers save their history to disk, so that gets only an id, and a reload forgets the rest.

import { randomId } from "./admin.js";

/** @typedef {{ query?: CustomerQuery, typed: Record<string, string>, cursors: Record<string, string[]> }} Visit */

/** @type {Map<string, Visit>} */
const visits = new Map();

export function thisVisit() {
  if (!history.state) history.replaceState(randomId(), "");
  const visit = visits.get(history.state) ?? { typed: {}, cursors: {} };
  visits.set(history.state, visit);
  return visit;
}
