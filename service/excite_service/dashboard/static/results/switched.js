// A switched ARX model.

import { lines, times } from "../charts/lines.js";
import { h } from "../dom.js";
import { count, number, percent } from "../format.js";
import { badge, card, matrix, note } from "../widgets.js";

function rms(values) {
  const known = values.filter((value) => value !== null);
  return Math.sqrt(known.reduce((sum, value) => sum + value ** 2, 0) / known.length);
}

export const switched = {
  facts: ({ modes, na, nb, switches, labels, residual, noise_bound, certified }) => [
    ["Modes", modes, `na ${na}, nb ${nb}`],
    ["Switches", count(switches.length), `in ${count(labels.length)} samples`],
    ["Equation error", number(rms(residual), 3), "root mean square"],
    noise_bound != null && [
      "Within the noise bound",
      badge(certified ? "certified" : "not certified"),
      number(noise_bound, 3),
    ],
  ],
  numbers: ({ theta }) => ["theta", matrix(theta)],

  cards({ dt, inputs, output, na, nb, theta, theta_std, offset, labels, residual }, signal) {
    const lags = (name, most) => Array.from({ length: most }, (_, lag) => `${name}[t−${lag + 1}]`);
    const share = (mode) => percent(labels.filter((label) => label === mode).length / labels.length);
    const coefficients = matrix(
      theta.map((row, mode) => [...row, offset[mode]]),
      {
        rows: theta.map((_, mode) => `mode ${mode} (${share(mode)})`),
        columns: [...lags(output, na), ...inputs.flatMap((name) => lags(name, nb)), "offset"],
        errors: theta_std,
      },
    );
    const shared = { sync: "switched", x: { suffix: " s" } };
    const time = times(labels, dt);
    return [
      [],
      [],
      card(
        "Modes",
        note(`${output}[t] is the sum of these terms`, theta_std && ", with one standard error"),
        coefficients,
      ),
      card(
        "Over time",
        lines(signal, time, [labels], {
          ...shared,
          caption: h("b", null, "Mode"),
          stepped: true,
          y: { incrs: [1, 2, 5] },
        }),
        lines(signal, time, [residual], { ...shared, caption: h("b", null, "Equation error"), tone: 1 }),
      ),
    ];
  },
};
