import { find, update } from "../dom.js";
import { NoAnswer, Unauthorized, call, setToken } from "./admin.js";
import { refreshLists } from "./lists.js";
import { showNode } from "./node.js";
import { showRules } from "./rule.js";
import { offerAttributes } from "./search.js";
import { offerUsage } from "./usage.js";
import { messageOf } from "./words.js";

const main = find("main", HTMLElement);
const login = find("#login", HTMLFormElement);

async function refresh() {
  try {
    /** @type {NodeData} */
    const data = await call("GET", "dashboard/data");
    [showNode, offerAttributes, showRules, offerUsage].forEach((show) => show(data));
    await refreshLists();
    main.hidden = false;
    main.classList.remove("stale");
    update("#problem");
  } catch (error) {
    main.classList.add("stale");
    update("#problem", error instanceof NoAnswer ? "The node does not answer, so these figures are old." : messageOf(error));
    if (error instanceof Unauthorized) {
      main.hidden = true;
      login.hidden = false;
      return;
    }
  }
  setTimeout(refresh, 1000);
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(find("[name=token]", HTMLInputElement).value);
  login.hidden = true;
  refresh();
});

/** Takes the token from the link that a node shows at a terminal, and keeps it out of the history. */
function takeLinkedToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  setToken(token);
  history.replaceState(null, "", location.pathname + location.search);
}

// A link to a page that is open already only changes its fragment.
addEventListener("hashchange", () => {
  if (location.hash.startsWith("#token=")) location.reload();
});
takeLinkedToken();
refresh();
