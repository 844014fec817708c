// A linear model: its response, poles, gains and matrices.

import { bodeChart } from "../charts/bode.js";
import { complex, poleMap } from "../charts/poles.js";
import { h, update } from "../dom.js";
import { count, duration, number } from "../format.js";
import { card, matrix, note, table } from "../widgets.js";

function poleTable({ poles }) {
  const row = ({ real, imag, frequency_hz, damping }) => [
    [complex(real, imag), Math.hypot(real, imag) > 1 && h("span.overdue", null, " unstable")],
    number(frequency_hz),
    number(damping, 3),
  ];
  return table(["Pole", "Hz", "Damping"], poles.filter(({ imag }) => imag >= 0).map(row));
}

function deadTimes({ delay, inputs, dt }) {
  const late = delay.flatMap((ticks, j) =>
    ticks ? [`${inputs[j]} ${duration(ticks * dt)} (${ticks} ticks)`] : [],
  );
  return late.length ? `Dead time: ${late.join(", ")}.` : "No dead time.";
}

function matrices(model) {
  const { inputs, outputs } = model;
  const measured = model.A_std && model.A.length === outputs.length;
  const states = measured ? outputs : model.A.map((_, i) => `x${i}`);
  const named = {
    A: { rows: states, columns: states, errors: model.A_std },
    B: { rows: states, columns: inputs, errors: model.B_std },
    C: { rows: outputs, columns: states },
    D: { rows: outputs, columns: inputs },
  };
  return [
    note("x⁺ = A x + B u + x_offset, y = C x + D u + y_offset", model.A_std && ", with one standard error"),
    Object.entries(named).map(([key, names]) => [h("h3", null, key), matrix(model[key], names)]),
    ["x_offset", "y_offset"].map((key) => [
      h("h3", null, key),
      matrix([model[key]], { rows: [""], columns: key === "x_offset" ? states : outputs }),
    ]),
  ];
}

/** Three cards, for the page to place. `show` may be called again and again. */
export function modelView(signal) {
  const bode = bodeChart(signal);
  const [remark, poles, entries] = [h("div"), h("div"), h("div")];
  let model;
  // Thousands of cells are worth building only when someone looks.
  const fillMatrices = () => view.matrices.open && update(entries, matrices(model));
  const view = {
    response: card("Frequency response", remark, bode.element),
    poles: card("Poles and gain", poles),
    matrices: h(
      "details.card",
      { ontoggle: fillMatrices },
      h("summary", null, "State-space matrices"),
      entries,
    ),

    explain(reason) {
      update(remark, note(reason));
      bode.element.hidden = view.poles.hidden = view.matrices.hidden = true;
    },

    show(shown) {
      model = shown;
      const driven = model.inputs.length > 0;
      view.poles.hidden = view.matrices.hidden = false;
      bode.element.hidden = !(model.response && driven);
      update(remark, bode.element.hidden && note("This model has no frequency response."));
      if (!bode.element.hidden) bode.show([model]);
      update(
        poles,
        h("div.poles", null, poleMap([model.poles]), poleTable(model)),
        note(`Order ${model.order}, from ${count(model.samples)} samples. ${deadTimes(model)}`),
        driven && [
          h("h3", null, "Steady-state gain"),
          matrix(model.gain, { rows: model.outputs, columns: model.inputs }),
        ],
        model.gain.flat().includes(null) && note("A dash marks an output that integrates."),
      );
      fillMatrices();
    },
  };
  view.explain("Fitting a model…");
  return view;
}
