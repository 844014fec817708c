// Which signals drive which.

import { network } from "../charts/network.js";
import { h } from "../dom.js";
import { NONE, count, number, percent } from "../format.js";
import { card, note, table } from "../widgets.js";

export const graph = {
  facts: ({ outputs, edges, lags }) => [
    ["Nodes", outputs.length],
    ["Edges", edges.filter(([from, to]) => from !== to).length, "self-loops aside"],
    ["Lags", lags],
  ],

  cards({ inputs, outputs, edges, input_edges, strength, outside_steps }) {
    const drivers = (node) => [
      ...edges.flatMap(([from, to], i) =>
        to === node ? [`${from === to ? "itself" : outputs[from]} (${percent(strength[i])})`] : [],
      ),
      ...input_edges.flatMap(([from, to]) => (to === node ? [`input ${inputs[from]}`] : [])),
    ];
    const rows = outputs.map((name, node) => [name, h("span.words", null, drivers(node).join(", ") || NONE)]);
    const steps = outside_steps
      .slice(0, 50)
      .map(({ node, run, sample, size }) => [outputs[node], run, count(sample), number(size)]);
    return [
      card("Graph", network(outputs, edges, strength)),
      [
        card(
          "Edges",
          table(["Node", "Driven by"], rows),
          note("In brackets: the share of the prediction error's variance that the edge removes."),
        ),
        steps.length > 0 &&
          card("Steps of unrecorded inputs", table(["Node", "Run", "Sample", "Size"], steps)),
      ],
    ];
  },
};
