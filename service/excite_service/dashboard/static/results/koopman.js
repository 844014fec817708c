// Nonlinear predictors with Koopman eigenvalues.

import { complex, poleMap } from "../charts/poles.js";
import { h } from "../dom.js";
import { count, fit, number } from "../format.js";
import { badge, card, note, table } from "../widgets.js";

export const koopman = {
  facts: (result) => [
    [
      "Fit",
      fit(result.fit.reduce((sum, value) => sum + (value ?? NaN), 0) / result.fit.length),
      `simulated over ${count(result.horizon)} ticks`,
    ],
    ["Order", result.order ?? result.A.length],
    ["Delays", result.delays],
    result.dictionary ? ["Dictionary", result.dictionary] : ["Method", badge("provisional")],
  ],
  poles: ({ eigenvalues }) =>
    eigenvalues.real.map((real, index) => ({ real, imag: eigenvalues.imag[index] })),

  cards(result) {
    const eigenvalues = koopman.poles(result);
    const rows = eigenvalues
      .filter(({ imag }) => imag >= 0)
      .map(({ real, imag }) => [
        complex(real, imag),
        number(Math.hypot(real, imag)),
        number(Math.atan2(imag, real) / (2 * Math.PI * result.dt)),
      ]);
    return [
      card(
        "Koopman eigenvalues",
        h("div.poles", null, poleMap([eigenvalues]), table(["Eigenvalue", "Size", "Hz"], rows)),
      ),
      card(
        "Evidence",
        table(
          ["Output", "Fit"],
          result.outputs.map((name, i) => [name, fit(result.fit[i])]),
        ),
        note("To predict with this model, call predict on the job's result in the SDK."),
      ),
    ];
  },
};
