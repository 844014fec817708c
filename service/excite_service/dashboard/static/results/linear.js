// The result of a method that fits a linear model.

import { h } from "../dom.js";
import { count, fit, label, number, percent } from "../format.js";
import { badge, card, table } from "../widgets.js";
import { modelView } from "./model.js";

function evidence({ model, output_fit = [], residual_tests = [], details = {} }) {
  const tests = residual_tests.map(({ name, p_value, passed }) => [
    name,
    number(p_value, 2),
    badge(passed ? "passed" : "failed"),
  ]);
  const figures = Object.entries(details).map(([key, value]) => [label(key), number(value)]);
  return card(
    "Evidence",
    h(
      "div.tables",
      null,
      table(
        ["Output", "Fit"],
        output_fit.map((value, i) => [model.outputs[i], fit(value)]),
      ),
      tests.length > 0 && table(["Residual test", "p", ""], tests),
      figures.length > 0 && table(["Figure", "Value"], figures),
    ),
  );
}

const candidates = (comparison) =>
  card(
    "Models tried",
    table(
      ["Method", "Order", "Fit", ""],
      comparison.map((each) => [each.method, each.order, fit(each.fit), each.chosen && badge("chosen")]),
    ),
  );

export const fitFact = (held, horizon) => [
  "Fit",
  fit(held),
  `${horizon ? `${horizon}-step prediction` : "simulation"}, on held-out data`,
];

export const linear = {
  facts: ({ model, fit: held, horizon }) => [
    ["Verdict", badge(model.verdict)],
    fitFact(held, horizon),
    ["Accuracy", percent(model.accuracy), "at 95 % confidence"],
    ["Order", model.order],
    ["Samples", count(model.samples)],
  ],
  response: ({ model }) => model.response && model.inputs.length > 0 && model,
  poles: ({ model }) => model.poles,

  cards(result, signal) {
    const view = modelView(signal);
    view.show(result.model);
    return [
      [view.response, result.comparison?.length > 0 && candidates(result.comparison)],
      [view.poles, evidence(result)],
      view.matrices,
    ];
  },
};

export const interpolation = {
  ...linear,
  facts: (result) => [
    ...linear.facts(result),
    ["Prior", `ρ ${number(result.rho)}`, `gain within ${number(Math.max(...result.gain.flat()))}`],
    result.error_bound && [
      "Worst-case error",
      number(Math.max(...result.error_bound.flat()), 3),
      "H∞, if the prior holds",
    ],
  ],
};
