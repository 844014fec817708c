// A frequency response with no model behind it.

import { bodeChart } from "../charts/bode.js";
import { column, lines } from "../charts/lines.js";
import { count, percent } from "../format.js";
import { badge, card } from "../widgets.js";
import { fitFact } from "./linear.js";

export const spectrum = {
  facts: ({ verdict, fit: held, horizon, accuracy, segments, segment }) => [
    ["Verdict", badge(verdict)],
    fitFact(held, horizon),
    ["Accuracy", percent(accuracy), "at 95 % confidence"],
    ["Segments", count(segments), `of ${count(segment)} samples`],
  ],
  response: ({ inputs, outputs, frequency_hz, response, error }) => ({
    inputs,
    outputs,
    response: { frequency_hz, value: response, error },
  }),

  cards(result, signal) {
    const bode = bodeChart(signal);
    bode.show([spectrum.response(result)]);
    const coherence = lines(
      signal,
      result.frequency_hz,
      result.outputs.map((_, i) => column(result.coherence, i)),
      {
        caption: "The share of each output's power that the inputs explain",
        names: result.outputs,
        height: 220,
        x: { log: true, label: "frequency (Hz)" },
        y: { range: [0, 1.02] },
      },
    );
    return [card("Frequency response", bode.element), card("Coherence", coherence)];
  },
};
