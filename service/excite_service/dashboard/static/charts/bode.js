// Gain and phase from one input to one output, with 95 % bands, for one response or several.

import { h, update } from "../dom.js";
import { number } from "../format.js";
import { select } from "../widgets.js";
import { chart, colour, legend, uPlot } from "./chart.js";

const DEGREES = 180 / Math.PI;
const decibels = (gain) => 20 * Math.log10(gain);

/** uPlot tables for gain and phase, each with frequency, value, upper and lower edge. */
function curves({ frequency_hz, value, error }, output, input) {
  const gain = [[], [], [], []];
  const phase = [[], [], [], []];
  let previous;
  frequency_hz.forEach((hz, k) => {
    const [real, imag] = [value.real[k][output][input], value.imag[k][output][input]];
    const size = Math.hypot(real, imag);
    if (!(hz > 0 && size > 0)) return;
    let angle = DEGREES * Math.atan2(imag, real);
    // A negative gain starts at -180, whichever side of the axis its first point is on.
    angle -= 360 * Math.round((angle - (previous ?? -45)) / 360);
    previous = angle;
    // The truth lies in a disc around the value. One that holds the origin allows any phase.
    const radius = error ? (error[k][output][input] ?? Infinity) : 0;
    const spread = radius < size ? DEGREES * Math.asin(radius / size) : 180;
    const edges = [Math.min(size + radius, 1e6 * size), Math.max(size - radius, 1e-6 * size)];
    [hz, ...[size, ...edges].map(decibels)].forEach((entry, column) => gain[column].push(entry));
    [hz, angle, angle + spread, angle - spread].forEach((entry, column) => phase[column].push(entry));
  });
  return { gain, phase };
}

/** Scales to the curves alone: a band may be endless. */
const aroundCurves = (least) => (plot) => {
  const lines = plot.series.filter((series) => series.isCurve && series.min != null);
  if (!lines.length) return [-least, least];
  const [low, high] = [Math.min(...lines.map(({ min }) => min)), Math.max(...lines.map(({ max }) => max))];
  const margin = Math.max(0.1 * (high - low), (least - (high - low)) / 2);
  return [low - margin, high + margin];
};

/** `show` takes `{name, response, inputs, outputs}` entries. Channels are matched by name. */
export function bodeChart(signal) {
  const readout =
    (unit) =>
    (index, [hz, ...columns]) => {
      const [, upper, lower] = columns.map((column) => column[index]);
      // A good model's band is thinner than its line, so the readout gives it too.
      const band = columns.length === 3 && upper > lower ? ` (${number(lower)} to ${number(upper)})` : "";
      const values = columns.filter((column, at) => at % 3 === 0 && column[index] != null);
      return `${values.map((column) => number(column[index]) + unit).join(", ")}${band} at ${number(hz[index])} Hz`;
    };
  const shared = { height: 160, sync: "bode" };
  const charts = {
    gain: chart(signal, {
      ...shared,
      caption: h("b", null, "Gain (dB)"),
      x: { log: true },
      y: { range: aroundCurves(10) },
      readout: readout(" dB"),
    }),
    phase: chart(signal, {
      ...shared,
      caption: h("b", null, "Phase (°)"),
      x: { log: true, label: "frequency (Hz)" },
      y: {
        range: aroundCurves(45),
        incrs: [1, 5, 15, 30, 45, 90, 180, 360, 720, 1800, 3600, 18000, 36000, 180000],
      },
      readout: readout("°"),
    }),
  };
  const [pair, key] = [h("div.pair"), h("div")];
  let entries = [];

  function draw() {
    const [input, output] = [...pair.querySelectorAll("select")].map(({ value }) => value);
    const drawn = entries.map(({ response, inputs, outputs }) => {
      const [i, j] = [outputs.indexOf(output), inputs.indexOf(input)];
      return curves(i < 0 || j < 0 ? { frequency_hz: [] } : response, i, j);
    });
    const edge = { stroke: "transparent", spanGaps: true };
    const series = drawn.flatMap((_, n) => [
      { stroke: () => colour(n), spanGaps: true, isCurve: true },
      edge,
      edge,
    ]);
    const bands = drawn.map((_, n) => ({ series: [3 * n + 2, 3 * n + 3], fill: () => `${colour(n)}30` }));
    for (const part of ["gain", "phase"])
      charts[part].draw(uPlot.join(drawn.map((each) => each[part])), series, bands);
  }

  function show(shown) {
    entries = shown;
    const names = (side) => [...new Set(entries.flatMap((entry) => entry[side]))].map((name) => [name, name]);
    update(
      pair,
      h("label", null, "From ", select({ onchange: draw }, names("inputs"))),
      h("label", null, "to ", select({ onchange: draw }, names("outputs"))),
      entries.some(({ response }) => response?.error) && h("span.note", null, "shaded: 95 % band"),
    );
    update(key, entries.length > 1 && legend(entries.map(({ name, response }) => response && name)));
    draw();
  }
  return { element: h("div.bode", null, pair, charts.gain.element, charts.phase.element, key), show };
}
