// The frame around the views: logging in, the tabs, and what is drawn at each refresh.

import { fill, find, html } from "../dom.js";
import { setRole } from "./actions.js";
import { addressOf, here } from "./address.js";
import { adjustmentsView } from "./adjustments.js";
import { NoAnswer, Unauthorized, forgetToken, read, setToken } from "./admin.js";
import { auditView } from "./audit.js";
import { customerView } from "./customer.js";
import { customersView } from "./customers.js";
import { closeDialog } from "./dialog.js";
import { dismiss } from "./message.js";
import { notices } from "./notices.js";
import { overview } from "./overview.js";
import { button, note, orRejection } from "./parts.js";
import { keepFresh, pause, refresh } from "./refresh.js";
import { update } from "./update.js";
import { messageOf } from "./words.js";

/** @type {{ name: string, title: string, build: View, under?: string }[]} One that is `under` another has no tab. */
const VIEWS = [
  { name: "", title: "Overview", build: overview },
  { name: "customers", title: "Customers", build: customersView },
  { name: "customer", title: "Customer", build: customerView, under: "customers" },
  { name: "adjustments", title: "Adjustments", build: adjustmentsView },
  { name: "audit", title: "Audit", build: auditView },
];

const main = find("main", HTMLElement);
const login = find("#login", HTMLFormElement);
const token = find("#login input", HTMLInputElement);

const currentView = () => VIEWS.find(({ name }) => name === here().view) ?? VIEWS[0];

/** @returns {Promise<import("./refresh.js").Draw>} */
async function load() {
  try {
    /** @type {Service} */
    const service = await read("dashboard/data");
    setRole(service.you.role);
    const content = await orRejection(() => currentView().build(service));
    return (isRoutine) => {
      update("#problem", []);
      update("#you", you(service));
      update("#notices", notices(service));
      update("main", content, isRoutine);
      main.classList.remove("stale");
      login.hidden = true;
    };
  } catch (error) {
    return () => showFailure(error);
  }
}

/** @param {Service} service */
function you({ you: { name, role } }) {
  const logOut = () => {
    forgetToken();
    location.reload();
  };
  return [html("strong", {}, name), role === "read" ? ", read only " : " ", button("Log out", logOut)];
}

/** @param {unknown} error */
function showFailure(error) {
  main.classList.add("stale");
  update("#problem", [error instanceof NoAnswer ? "The node does not answer, so these figures are old." : messageOf(error)]);
  if (!(error instanceof Unauthorized)) return;
  pause();
  closeDialog();
  dismiss();
  for (const selector of ["#you", "#notices", "main"]) fill(selector);
  login.hidden = false;
  token.focus();
}

function enterView() {
  takeLinkedToken();
  const { name, title, under = name } = currentView();
  const tabs = VIEWS.filter((view) => !view.under);
  update("#views", tabs.map((tab) => html("a", { href: addressOf(tab.name), "aria-current": String(tab.name === under) }, tab.title)));
  document.title = `${title} · fixwin`;
  main.ariaLabel = title;
  closeDialog();
  dismiss();
  // One customer's buttons must not stay while another is on its way.
  fill("main", note("Loading…"));
  refresh();
}

/** Takes the token from the link that a node shows at a terminal, and keeps it out of the history. */
function takeLinkedToken() {
  const linked = location.hash.startsWith("#token=") && new URLSearchParams(location.hash.slice(1)).get("token");
  if (!linked) return;
  setToken(linked);
  history.replaceState(null, "", location.pathname + location.search);
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(token.value);
  login.reset();
  main.focus();
  refresh();
});

// It fires at each link too, and between two entries that have one address.
addEventListener("popstate", () => {
  enterView();
  main.focus({ preventScroll: true });
});

fill("#time-zone", `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`);
keepFresh(load);
enterView();
