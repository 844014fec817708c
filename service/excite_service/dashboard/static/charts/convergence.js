// The model's uncertainty against the samples taken.

import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { note } from "../widgets.js";
import { chart, colour } from "./chart.js";

export function convergenceChart(goal, signal) {
  const { element: figure, draw } = chart(signal, {
    caption: `Worst output's error, at 95 %${goal ? "; goal dashed" : ""}`,
    height: 170,
    x: { label: "samples" },
    y: { log: true, suffix: " %" },
    levels: goal ? [{ value: 100 * goal, tone: "good" }] : [],
    readout: (index, [samples, errors]) => `${percent(errors[index] / 100)} at ${count(samples[index])}`,
  });
  const waiting = note("No estimate of the error yet.");
  let drawn;

  function show(history) {
    const points = history.filter(([, accuracy]) => accuracy > 0);
    figure.hidden = !points.length;
    waiting.hidden = !figure.hidden;
    if (figure.hidden || drawn === String(points.at(-1))) return;
    drawn = String(points.at(-1));
    const dots = { show: (plot) => plot.data[0].length < 60, size: 4, fill: () => colour(0) };
    // An early estimate can be absurdly large, and would flatten the rest.
    const data = [
      points.map(([samples]) => samples),
      points.map(([, accuracy]) => 100 * Math.min(accuracy, 10.01)),
    ];
    draw(data, [{ stroke: () => colour(0), points: dots }]);
  }
  return { element: h("div", null, waiting, figure), show };
}
