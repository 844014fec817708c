// How a job is doing, and what can be done to it, in the list and on its own page.

import { post, remove, resource } from "../api.js";
import { h } from "../dom.js";
import { NONE, duration } from "../format.js";
import { action, badge, needsWrite } from "../widgets.js";

export const isPending = ({ state }) => state === "queued" || state === "running";

export const jobState = (job) => [
  badge(job.state),
  job.state === "running" && h("progress", { value: job.progress ?? 0, "aria-label": "Progress" }),
];

export const jobTime = ({ started, finished }) => (started && finished ? duration(finished - started) : NONE);

/** Cancel while it is pending, and Delete after. */
export function jobButton(job, page, cancelled, deleted) {
  const path = resource("jobs", job.id);
  const attributes = needsWrite(page);
  if (isPending(job))
    return action("button.cancel", "Cancel", () => post(`${path}/cancel`).then(cancelled), attributes);
  const erase = () =>
    confirm(`Delete this ${job.method} job and its result for good?`) && remove(path).then(deleted);
  return action("button", "Delete", erase, attributes);
}
