// Inputs and outputs against their limits, one small chart each.

import { h } from "../dom.js";
import { number, withUnit } from "../format.js";
import { chart, colour, steps } from "./chart.js";

const AT_FIRST = 6;

function limitWords({ min, max }) {
  if (min == null && max == null) return "";
  if (min != null && max != null) return `limits ${number(min)} to ${number(max)}`;
  return min == null ? `max ${number(max)}` : `min ${number(min)}`;
}

/** Lost ticks get a row of nulls, so that no line is drawn across them. */
function withGaps({ seq, u, y }) {
  return seq.flatMap((tick, row) => {
    const sample = { tick, u: u[row], y: y[row] };
    return row && tick > seq[row - 1] + 1 ? [{ tick: seq[row - 1] + 1, u: [], y: [] }, sample] : [sample];
  });
}

export function signalCharts({ inputs, outputs, dt, mode }, signal) {
  const dither = mode === "dither";
  const channels = [
    ...inputs.map((channel, column) => ({
      ...channel,
      key: "u",
      column,
      role: dither ? "total input" : "input",
    })),
    ...outputs.map((channel, column) => ({ ...channel, key: "y", column, role: "output" })),
  ];
  const element = h("div");
  const drawers = new Map();
  let rows = [];

  function add(channel) {
    const isInput = channel.key === "u";
    // In dither mode the limits bound the dither, and the log holds the total.
    const limits = isInput && dither ? {} : channel;
    const levels = [limits.min, limits.max]
      .filter((value) => value != null)
      .map((value) => ({ value, tone: "bad" }));
    const remark = [channel.role, limitWords(limits)].filter(Boolean).join(", ");
    const caption = [h("b", null, withUnit(channel)), " ", remark];
    const { element: figure, draw } = chart(signal, {
      caption,
      height: channels.length > 3 ? 104 : 150,
      levels,
      sync: "signals",
      x: { suffix: " s" },
    });
    const series = { stroke: () => colour(isInput ? 1 : 0), width: 1.25, ...(isInput && { paths: steps }) };
    const column = (row) => row[channel.key][channel.column] ?? null;
    drawers.set(channel, {
      figure,
      draw: () => draw([rows.map(({ tick }) => tick * dt), rows.map(column)], [series]),
    });
  }

  function lay(chosen, ...after) {
    for (const channel of chosen) if (!drawers.has(channel)) add(channel);
    element.replaceChildren(...chosen.map((channel) => drawers.get(channel).figure), ...after);
    for (const { draw } of drawers.values()) draw();
  }

  if (channels.length <= AT_FIRST + 2) lay(channels);
  else {
    // Two inputs, and the outputs that have limits before those that have none.
    const rank = (c) => (c.key === "u" ? (c.column < 2 ? 0 : 3) : limitWords(c) ? 1 : 2);
    const first = channels.toSorted((a, b) => rank(a) - rank(b)).slice(0, AT_FIRST);
    const more = h("button.link", { onclick: () => lay(channels) }, `Show all ${channels.length} channels`);
    lay(
      channels.filter((channel) => first.includes(channel)),
      more,
    );
  }

  function show(samples) {
    rows = withGaps(samples);
    for (const { draw } of drawers.values()) draw();
  }
  return { element, show };
}
