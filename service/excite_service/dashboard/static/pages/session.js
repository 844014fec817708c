// One session, live.

import { download, get, post, remove, resource } from "../api.js";
import { convergenceChart } from "../charts/convergence.js";
import { signalCharts } from "../charts/signals.js";
import { h, replace, update } from "../dom.js";
import { count, duration, fileName, percent, title } from "../format.js";
import { poll } from "../poll.js";
import { modelView } from "../results/model.js";
import { action, badge, card, facts, findings, needsWrite, note, select } from "../widgets.js";
import { goal, isLive, isSilent, lastHeard, progressBar } from "./run-status.js";

const WINDOWS = [200, 500, 2000];
const VERDICTS = {
  insufficient: "the data are not enough",
  doubtful: "do not rely on this model",
  trusted: "the true error is within the accuracy",
};

function heading(status, page, refresh) {
  const path = resource("sessions", status.id);
  const erase = async () => {
    if (!confirm(`Delete "${title(status)}" and its ${count(status.samples)} samples for good?`)) return;
    await remove(path);
    location.hash = "#/sessions";
  };
  const { dt, mode, model, planner } = status.config;
  // A rig that has gone never finishes its ramp.
  const over = !isLive(status) || (status.state === "stopping" && isSilent(status));
  return [
    h(
      "div",
      null,
      h("h1", null, h("span.name", null, title(status)), badge(status.state)),
      note(
        `${status.id} · tick ${duration(dt)} · ${model.kind} model · ${planner.kind} planner`,
        mode === "dither" && " · dither",
      ),
    ),
    // No confirmation: whoever reaches for this has no time for one.
    over
      ? action("button", "Delete", erase, needsWrite(page))
      : action("button.stop", "Stop", () => post(`${path}/stop`).then(refresh), needsWrite(page)),
  ];
}

function overview(status) {
  const path = resource("sessions", status.id);
  const save = (text, what, suffix, query) =>
    action("button", text, () => download(`${path}/${what}`, fileName(title(status), suffix), query));
  const waitsForRig =
    status.state === "stopping" && " The input ramps to rest as the rig's next ticks come in.";
  return [
    facts([
      ["Verdict", badge(status.verdict), VERDICTS[status.verdict]],
      ["Accuracy", [percent(status.accuracy), progressBar(status)], goal(status)],
      ["Samples", count(status.samples), `${duration(status.next_seq * status.dt)} of rig time`],
      ["Rig last heard", lastHeard(status)],
      ["Findings", status.findings.length || "none"],
    ]),
    h(
      "div.buttons",
      null,
      save("Download log", "samples", ".csv", { format: "csv" }),
      save("Download model", "model", "-model.json"),
      h("a.button", { href: `#/jobs?${new URLSearchParams({ session: status.id })}` }, "Run a job"),
    ),
    status.reason &&
      h(
        `p.reason.${status.state}`,
        null,
        h("strong", null, `Why it ${isLive(status) ? "is ending" : "ended"}: `),
        status.reason,
        waitsForRig && note(waitsForRig),
      ),
  ];
}

/** Keeps the signals' charts at the newest samples. */
function followSignals(path, config, signal, version) {
  const charts = signalCharts(config, signal);
  const choices = WINDOWS.map((ticks) => [ticks, `last ${count(ticks)} ticks`]);
  const span = select({ "aria-label": "Window", onchange: () => refresh() }, choices);
  let drawn;
  const refresh = poll(signal, 1, async () => {
    const wanted = `${version()} ${span.value}`;
    if (wanted !== drawn)
      charts.show(await get(`${path}/samples`, { signal, query: { last: span.value, fresh: false } }));
    drawn = wanted;
  });
  return card(["Signals", span], charts.element);
}

/** Keeps the model's cards at the newest model, or says why there is none. */
function followModel(path, signal, version) {
  const view = modelView(signal);
  let drawn;
  const read = async () => {
    const wanted = version();
    if (wanted === drawn) return;
    try {
      const model = await get(`${path}/model`, { signal, query: { fresh: false } });
      view.show(model);
    } catch (error) {
      if (error.code !== "not_identifiable") throw error;
      view.explain(error.message);
    }
    drawn = wanted;
  };
  poll(signal, 2, read, { mayBeSlow: true });
  return view;
}

export function sessionPage(page) {
  const { root, signal, id } = page;
  const path = resource("sessions", id);
  const [top, summary, found] = [h("header.heading"), h("section.card.overview"), h("div")];
  let status, convergence;
  // Changes whenever there may be something new. The shared reads lag, so they go on for a while after a pause.
  const version = () =>
    status.idle_s !== null && status.idle_s < 30 ? Date.now() : `${status.samples} ${status.state}`;

  const refresh = poll(signal, 1, async () => {
    status = await get(path, { signal, query: { fresh: false } });
    if (!convergence) {
      convergence = convergenceChart(status.stop.accuracy, signal);
      const model = followModel(path, signal, version);
      const signals = followSignals(path, status.config, signal, version);
      const uncertainty = card("Uncertainty", convergence.element);
      replace(
        root,
        top,
        summary,
        found,
        h(
          "div.columns",
          null,
          h("div", null, signals, uncertainty),
          h("div", null, model.response, model.poles),
        ),
        model.matrices,
      );
    }
    document.title = `${title(status)} · ${status.state} · Excite`;
    update(top, heading(status, page, refresh));
    update(summary, overview(status));
    update(found, status.findings.length > 0 && card("Findings", findings(status.findings)));
    convergence.show(status.history);
  });
}
