// Plain line charts of a result's arrays.

import { h } from "../dom.js";
import { chart, colour, legend, steps } from "./chart.js";

/** `columns` share one chart; `names` gives them a legend. Other options go to `chart`. */
export function lines(signal, xs, columns, { names, stepped, tone = 0, height = 130, ...options }) {
  const { element, draw } = chart(signal, { height, ...options });
  const series = columns.map((_, n) => ({
    stroke: () => colour(tone + n),
    width: 1.25,
    ...(stepped && { paths: steps }),
  }));
  draw([xs, ...columns], series);
  return h("div", null, element, names?.length > 1 && legend(names));
}

export const column = (rows, index) => rows.map((row) => row[index]);

export const times = (rows, dt) => rows.map((_, k) => k * dt);
