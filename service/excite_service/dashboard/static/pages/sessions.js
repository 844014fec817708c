// All sessions at a glance.

import { get, resource } from "../api.js";
import { h, replace, update } from "../dom.js";
import { count, moment, percent, title } from "../format.js";
import { poll } from "../poll.js";
import { badge, note, pager, table } from "../widgets.js";
import { goal, lastHeard, progressBar } from "./run-status.js";

const HEADER = ["Session", "State", "Verdict", "Accuracy", "Samples", "Rig last heard", "Created"];

const row = (session) => [
  [
    h("a.name", { href: `#/${resource("sessions", session.id)}` }, title(session)),
    session.state === "aborted" && note(session.reason),
  ],
  badge(session.state),
  badge(session.verdict),
  h(
    "div.accuracy",
    null,
    percent(session.accuracy),
    " ",
    h("span.note", null, goal(session)),
    progressBar(session),
  ),
  count(session.samples),
  lastHeard(session),
  moment(session.created),
];

const welcome = () =>
  h(
    "div.empty",
    null,
    h("p", null, "No sessions yet. One appears here as soon as a rig connects:"),
    h(
      "pre",
      null,
      `import excite\n\nwith excite.Client("${location.origin}") as client:\n`,
      "    client.create_session(config).run(rig.measure, rig.apply)",
    ),
    h("p", null, "If you have a log file already, ", h("a", { href: "#/jobs" }, "fit a model to it"), "."),
  );

export function sessionsPage({ root, signal, query }) {
  document.title = "Sessions · Excite";
  const cursor = query.get("cursor");
  const list = h("section.card");
  replace(root, h("h1", null, "Sessions"), list);
  poll(signal, 1, async () => {
    const { items, next } = await get("sessions", { signal, query: { cursor, limit: 50 } });
    const ids = items.map(({ id }) => id);
    update(
      list,
      items.length || cursor ? table(HEADER, items.map(row), ids) : welcome(),
      pager("#/sessions", cursor, next),
    );
  });
}
