// One job: its progress, then its result or the reason that it failed.

import { download, get, resource } from "../api.js";
import { h, replace, update } from "../dom.js";
import { fileName, moment, settings } from "../format.js";
import { poll } from "../poll.js";
import { resultView } from "../results/index.js";
import { action, badge, card, failure, note } from "../widgets.js";
import { isPending, jobButton, jobState, jobTime } from "./job-status.js";

export function jobPage(page) {
  const { root, signal, id } = page;
  const path = resource("jobs", id);
  const [top, body] = [h("header.heading"), h("div")];
  replace(root, top, body);

  function heading(job) {
    const name = `${job.method} on ${job.source_name}`;
    const source = job.session ? { session: job.session } : { dataset: job.dataset };
    document.title = `${name} · Excite`;
    return [
      h(
        "div",
        null,
        h("h1", null, h("span.name", null, name), badge(job.state)),
        note(
          [job.id, moment(job.created), job.finished && job.started && `took ${jobTime(job)}`]
            .filter(Boolean)
            .join(" · "),
        ),
        note(settings(job.params)),
      ),
      h(
        "div.buttons",
        null,
        h("a.button", { href: `#/jobs?${new URLSearchParams(source)}` }, "Try another method"),
        job.result &&
          action("button", "Download result", () => download(`${path}/result`, fileName(name, ".json"))),
        jobButton(job, page, refresh, () => (location.hash = "#/jobs")),
      ),
    ];
  }

  const refresh = poll(signal, 1, async () => {
    const job = await get(path, { signal });
    update(top, heading(job));
    if (job.result) replace(body, resultView(job, signal));
    else
      update(
        body,
        card("State", job.error ? failure(job.error.detail) : h("div.buttons", null, jobState(job))),
      );
    return isPending(job);
  });
}
