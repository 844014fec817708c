// Results side by side: their figures in one table, their responses and poles in one chart each.

import { get, resource } from "../api.js";
import { bodeChart } from "../charts/bode.js";
import { COLOURS, legend } from "../charts/chart.js";
import { poleMap } from "../charts/poles.js";
import { h, replace } from "../dom.js";
import { NONE, settings } from "../format.js";
import { poll } from "../poll.js";
import { kindOf } from "../results/index.js";
import { card, note, table } from "../widgets.js";
import { jobTime } from "./job-status.js";

function figures(jobs, names) {
  const facts = jobs.map(({ result }) =>
    [...kindOf(result).facts(result), kindOf(result).numbers?.(result)].filter(Boolean),
  );
  const keys = [...new Set(facts.flat().map(([key]) => key))];
  const cell = (entry) => (entry ? [entry[1], entry[2] && note(entry[2])] : NONE);
  const heading = (job, n) => [
    h(`i.key.series-${n % COLOURS}`),
    h("a.name", { href: `#/${resource("jobs", job.id)}` }, names[n]),
  ];
  return table(
    ["", ...jobs.map(heading)],
    [
      ["Data", ...jobs.map((job) => job.source_name)],
      ...keys.map((key) => [key, ...facts.map((each) => cell(each.find(([name]) => name === key)))]),
      ["Findings", ...jobs.map(({ result }) => result.findings.length)],
      ["Took", ...jobs.map(jobTime)],
      ["Parameters", ...jobs.map((job) => note(settings(job.params) || NONE))],
    ],
  );
}

function overlays(jobs, names, signal) {
  // One entry for every job, so that each keeps its colour.
  const part = (key, empty) => jobs.map(({ result }) => kindOf(result)[key]?.(result) || empty);
  const responses = part("response", { inputs: [], outputs: [] }).map((entry, n) => ({
    ...entry,
    name: names[n],
  }));
  const poles = part("poles", []);
  const bode = responses.some(({ response }) => response) && bodeChart(signal);
  if (bode) bode.show(responses);
  return h(
    "div.columns",
    null,
    bode && card("Frequency response", bode.element),
    poles.flat().length > 0 &&
      card(
        "Poles",
        h("div.large", null, poleMap(poles)),
        legend(names.map((name, n) => poles[n].length > 0 && name)),
      ),
  );
}

export function comparePage({ root, signal, query }) {
  document.title = "Compare · Excite";
  replace(root, h("h1", null, "Compare"));
  poll(signal, 2, async () => {
    const all = await Promise.all(query.getAll("job").map((id) => get(resource("jobs", id), { signal })));
    const jobs = all.filter(({ result }) => result);
    const names = jobs.map(({ method }, n) =>
      jobs.filter((job) => job.method === method).length > 1 ? `${method} (${n + 1})` : method,
    );
    replace(
      root,
      h("h1", null, "Compare"),
      jobs.length
        ? [h("section.card.comparison", null, figures(jobs, names)), overlays(jobs, names, signal)]
        : note("Tick finished jobs in the list of jobs."),
    );
    return false;
  });
}
