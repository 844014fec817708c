// Control laws computed from data. Someone may put one on hardware, so the certificate comes first.

import { h } from "../dom.js";
import { count, number } from "../format.js";
import { badge, card, failure, matrix, note } from "../widgets.js";

const certificate = (certified) => badge(certified ? "certified" : "not certified");

const promise = (certified, assumptions) =>
  card(
    "Certificate",
    certified
      ? [
          h("p", null, "It holds provided that:"),
          h(
            "ul",
            null,
            assumptions.map((text) => h("li", null, text)),
          ),
        ]
      : failure("There is none. Do not put this law on hardware without another proof."),
  );

const point = (name, values, columns) => matrix([values], { rows: [name], columns });

export const controller = {
  facts: ({ certified, decay_rate, spectral_radius, cost_bound, transitions, fir }) => [
    ["Certificate", certificate(certified)],
    decay_rate != null && ["Decay per tick", number(decay_rate, 5), "guaranteed"],
    ["Closed-loop radius", number(spectral_radius), "of the estimate only"],
    cost_bound != null && ["Cost bound", number(cost_bound)],
    fir && ["FIR controller", certificate(fir.certified), `${fir.Px.length} taps`],
    ["Transitions", count(transitions)],
  ],

  numbers: ({ K, inputs, outputs }) => ["Gain K", matrix(K, { rows: inputs, columns: outputs })],

  cards: ({ K, inputs, outputs, x_op, u_op, certified, assumptions }) => [
    promise(certified, assumptions),
    card(
      "Gain K",
      note("u = u_op + K (x − x_op)"),
      matrix(K, { rows: inputs, columns: outputs }),
      h("h3", null, "Operating point"),
      point("x_op", x_op, outputs),
      point("u_op", u_op, inputs),
    ),
  ],
};

export const densityControl = {
  facts: ({ certified, margin }) => [
    ["Certificate", certificate(certified)],
    ["Margin", number(margin, 3)],
    ["Method", badge("provisional")],
  ],

  cards({ inputs, states, x_rest, u_rest, exponents, coefficients, certified, noise_bound }) {
    const term = (powers) =>
      powers.flatMap((power, i) => (power ? [states[i] + (power > 1 ? `^${power}` : "")] : [])).join(" ");
    const assumptions = [
      "The plant is polynomial, in the terms that were fitted, and the law acts in continuous time.",
      "It is at rest at x_rest and u_rest.",
      `The errors of the states' derivatives are within ${noise_bound.map((bound) => number(bound, 3)).join(", ")}.`,
    ];
    return [
      promise(certified, assumptions),
      card(
        "Control law",
        note("u = u_rest + the sum of these terms, with each state counted from x_rest"),
        matrix(
          exponents.map((_, k) => coefficients.map((row) => row[k])),
          { rows: exponents.map(term), columns: inputs },
        ),
        h("h3", null, "Rest"),
        point("x_rest", x_rest, states),
        point("u_rest", u_rest, inputs),
      ),
    ];
  },
};
