// Shows the page that the address names, once the server has accepted this tab's token.

import { get, token } from "./api.js";
import { h, replace } from "./dom.js";
import { comparePage } from "./pages/compare.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { sessionPage } from "./pages/session.js";
import { sessionsPage } from "./pages/sessions.js";
import { signInPage } from "./pages/sign-in.js";
import { poll } from "./poll.js";
import { card } from "./widgets.js";

const PAGES = {
  sessions: [sessionsPage, sessionPage],
  jobs: [jobsPage, jobPage],
  compare: [comparePage, comparePage],
};

const root = document.querySelector("main");
let visit = new AbortController();

/** Ends the present page's polling and charts, and returns the signal that will end the next one's. */
function leave() {
  visit.abort();
  visit = new AbortController();
  replace(root);
  return visit.signal;
}

function route() {
  if (location.hash.startsWith("#token=")) {
    token.set(decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", "#/");
  }
  const signal = leave();
  const [path, search] = location.hash.split("?");
  const [, named, id] = path.split("/");
  const section = Object.hasOwn(PAGES, named) ? named : "sessions";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${section === "compare" ? "jobs" : section}` ? "page" : null;
  }
  poll(signal, 1, async () => {
    const { write } = await get("access", { signal });
    document.getElementById("read-only").hidden = write;
    document.getElementById("change-token").hidden = !token.get();
    PAGES[section][id ? 1 : 0]({ root, signal, write, id, query: new URLSearchParams(search) });
    return false;
  });
}

addEventListener("hashchange", route);
addEventListener("refused", ({ detail: error }) => {
  leave();
  if (error.status === 401) signInPage(root, route);
  else replace(root, card("Not found", h("p", null, error.message), h("a", { href: "#/" }, "All sessions")));
});
document.getElementById("change-token").addEventListener("click", () => {
  token.forget();
  route();
});
route();
