// A long list, a page at a time.

import { html } from "../dom.js";
import { figure } from "../format.js";
import { withQuery } from "./admin.js";
import { button, note, orRejection, table } from "./parts.js";
import { refresh } from "./refresh.js";
import { thisVisit } from "./visit.js";

const PAGE_SIZE = 15;

/**
 * @template {{ next: string | null, total?: number }} Page
 * @param {object} list
 * @param {string} list.path
 * @param {Record<string, string | undefined>} list.filters
 * @param {(path: string) => Promise<Page>} list.read
 * @param {string[]} list.heads
 * @param {(page: Page) => Parameters<typeof table>[1]} list.rowsOf
 */
export function pagedTable({ path, filters, read, heads, rowsOf }) {
  // The node's cursors only lead on, so the way back is those that led here.
  const cursors = (thisVisit().cursors[withQuery(path, filters)] ??= []);

  /** @returns {Promise<Child[]>} */
  async function build() {
    const depth = cursors.length;
    const page = await read(withQuery(path, { ...filters, count: String(PAGE_SIZE), after: cursors.at(-1) }));
    const { next, total } = page;
    const rows = rowsOf(page);
    if (!rows.length && !depth) return [note("None.")];
    if (!rows.length) {
      cursors.splice(depth - 1);
      return build();
    }
    const first = depth * PAGE_SIZE;
    const place = `${figure(first + 1)}–${figure(first + rows.length)}${total === undefined ? "" : ` of ${figure(total)}`}`;
    const turns = [turn("Newer", depth ? () => cursors.splice(depth - 1) : null), turn("Older", next ? () => cursors.splice(depth, Infinity, next) : null)];
    const hasPages = depth > 0 || next !== null;
    return [table(heads, rows), (hasPages || total !== undefined) && html("div", { class: "pager" }, note(place), ...(hasPages ? turns : []))];
  }
  return orRejection(build);
}

/**
 * A `disabled` button would lose the focus.
 * @param {string} text
 * @param {(() => unknown) | null} move
 */
const turn = (text, move) => button(text, () => move?.() && refresh(), { "aria-disabled": String(!move) });
