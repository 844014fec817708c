// Starting jobs, and the list of them.

import { get, resource } from "../api.js";
import { h, replace, update } from "../dom.js";
import { jobForm } from "../forms/job.js";
import { moment, settings } from "../format.js";
import { poll } from "../poll.js";
import { card, note, pager, table } from "../widgets.js";
import { jobButton, jobState, jobTime } from "./job-status.js";

const HEADER = ["Method", "Data", "State", "Took", "Created", ""];

const headline = (summary) =>
  summary
    .split("\n")
    .filter((line, index) => index === 0 || /^(verdict|fit)\b/i.test(line))
    .join(" · ");

export function jobsPage(page) {
  const { root, signal, query } = page;
  document.title = "Jobs · Excite";
  const cursor = query.get("cursor");
  const [form, list] = [h("div", null, note("Loading the methods…")), h("div")];
  const ticked = () => [...list.querySelectorAll(":checked")].map(({ value }) => value);
  const onclick = () =>
    (location.hash = `#/compare?${new URLSearchParams(ticked().map((id) => ["job", id]))}`);
  const compare = h(
    "button",
    { onclick, disabled: true, title: "Tick two or more finished jobs." },
    "Compare ticked",
  );
  const onchange = () => (compare.disabled = ticked().length < 2);

  const row = (job) => [
    h(
      "div.tick",
      null,
      h("input", {
        type: "checkbox",
        value: job.id,
        disabled: job.state !== "done",
        "aria-label": "Compare",
        onchange,
      }),
      h(
        "div",
        null,
        h("a.name", { href: `#/${resource("jobs", job.id)}` }, job.method),
        h("p.note.brief", null, settings(job.params)),
        h("p.note.brief", null, job.error?.detail ?? headline(job.summary ?? "")),
      ),
    ),
    h("span.source", null, job.source_name),
    jobState(job),
    jobTime(job),
    moment(job.created),
    jobButton(job, page, refresh, refresh),
  ];

  replace(root, h("h1", null, "Jobs"), card("New job", form), card(["All jobs", compare], list));
  const refresh = poll(signal, 1, async () => {
    const { items, next } = await get("jobs", { signal, query: { cursor, limit: 50 } });
    const ids = items.map(({ id }) => id);
    update(
      list,
      items.length ? table(HEADER, items.map(row), ids) : note("No jobs yet."),
      pager("#/jobs", cursor, next),
    );
    onchange();
  });
  const load = async () => {
    replace(form, await jobForm(page, refresh));
    return false;
  };
  poll(signal, 2, load, { mayBeSlow: true });
}
