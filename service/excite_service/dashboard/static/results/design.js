// A designed stretch of input.

import { save } from "../api.js";
import { column, lines, times } from "../charts/lines.js";
import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { card, note } from "../widgets.js";

/** A spreadsheet would run a cell that begins like a formula. */
const csvText = (name) => `"${(/^\s*[=+\-@]/.test(name) ? `'${name}` : name).replaceAll('"', '""')}"`;

function saveInput({ inputs, u, dt }) {
  const rows = [
    ["seq", "time", ...inputs].map(csvText),
    ...u.map((row, k) => [k, Number((k * dt).toPrecision(15)), ...row]),
  ];
  save(new Blob([rows.join("\n"), "\n"], { type: "text/csv" }), "input.csv");
}

export const design = {
  facts: ({ planner, u, dt }) => [
    ["Planner", planner],
    ["Samples", count(u.length), `${duration(u.length * dt)} of rig time`],
  ],

  cards(result, signal) {
    const { inputs, outputs, u, y, dt } = result;
    const charts = (names, rows, options) =>
      names.map((name, index) =>
        lines(signal, times(rows, dt), [column(rows, index)], {
          caption: h("b", null, name),
          sync: "design",
          x: { suffix: " s" },
          ...options,
        }),
      );
    const button = h("button", { onclick: () => saveInput(result) }, "Download CSV");
    return [
      card(["Input to apply", button], charts(inputs, u, { stepped: true, tone: 1 })),
      card("Expected outputs", y ? charts(outputs, y) : note("The data do not determine a model yet.")),
    ];
  },
};
