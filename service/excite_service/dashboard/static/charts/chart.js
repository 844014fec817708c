// uPlot in the page's colours, as wide as its container.

import { h } from "../dom.js";
import { number } from "../format.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";

export { uPlot };

export const COLOURS = 8;
export const style = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const colour = (index) => style(`series-${index % COLOURS}`);

/** As few digits as keep the ticks apart: a signal may sit at 300.001. */
function tickTexts(ticks) {
  for (let digits = 3; ; digits++) {
    const exact = ticks.every(
      (tick, i) => !i || Math.abs(tick.toPrecision(digits) - tick) < 0.01 * Math.abs(tick - ticks[i - 1]),
    );
    if (exact || digits >= 15) return ticks.map((tick) => number(tick, digits));
  }
}

const leading = (tick) => tick.toExponential(0)[0];

/** 1 to 9 times each power of ten, or the powers alone where those would crowd. */
function logTicks(_plot, _axis, low, high) {
  const ticks = [];
  const digits = high / low > 1e6 ? [1] : [1, 2, 3, 4, 5, 6, 7, 8, 9];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power++) {
    ticks.push(...digits.map((digit) => Number(`${digit}e${power}`)));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

/** Labels the powers of ten, and 2 and 5 as well where there are few. */
function logLabels(_plot, ticks) {
  const wanted = ticks.filter((tick) => leading(tick) === "1").length < 3 ? "125" : "1";
  return ticks.map((tick) => (ticks.length < 5 || wanted.includes(leading(tick)) ? tick : null));
}

function axis({ log, label, suffix = "", ...rest }, vertical) {
  const logTexts = (ticks) => ticks.map((tick) => (tick == null ? null : number(tick, 3) + suffix));
  return {
    stroke: () => style("muted"),
    grid: { stroke: () => style("grid"), width: 1 },
    ticks: { show: false },
    font: `11px ${style("font")}`,
    labelFont: `11px ${style("font")}`,
    label,
    labelSize: 16,
    gap: 3,
    space: vertical ? 22 : 64,
    size: vertical
      ? (_, texts) => Math.max(52, 10 + 7 * Math.max(0, ...(texts ?? []).map((text) => text?.length ?? 0)))
      : 20,
    values: (_, ticks) => (log ? logTexts(ticks) : tickTexts(ticks).map((text) => text + suffix)),
    ...(log && { splits: logTicks, filter: logLabels }),
    ...rest,
  };
}

function drawLevels(plot, levels) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash([5 * devicePixelRatio, 4 * devicePixelRatio]);
  for (const { value, tone } of levels) {
    const y = plot.valToPos(value, "y", true);
    ctx.strokeStyle = style(tone);
    ctx.beginPath();
    ctx.moveTo(bbox.left, y);
    ctx.lineTo(bbox.left + bbox.width, y);
    ctx.stroke();
  }
  ctx.restore();
}

/** The data's range, widened to hold every level, with a margin. */
function spanning(levels, log) {
  return (_, least, most) => {
    const all = [least, most, ...levels.map(({ value }) => value)].filter((value) => value != null);
    if (!all.length) return log ? [1, 100] : [0, 1];
    const [low, high] = [Math.min(...all), Math.max(...all)];
    if (log) return [low / 1.4, high * 1.4];
    const margin = 0.08 * (high - low > 1e-12 * Math.abs(high) ? high - low : Math.abs(high) || 1);
    return [low - margin, high + margin];
  };
}

/**
 * A chart with a caption, which also reads out the values under the cursor. Drag to zoom; double-click to undo.
 * `x` and `y` describe the axes, `levels` are dashed lines, and `readout(index)` words the values at the cursor.
 * `draw(data, series, bands)` takes uPlot's own forms, without the series for x.
 */
export function chart(signal, { caption, height, x = {}, y = {}, levels = [], sync, readout }) {
  const values = h("span.readout");
  const canvas = h("div");
  const element = h("figure.chart", null, h("figcaption", null, h("span", null, caption), values), canvas);
  const size = () => ({ width: canvas.clientWidth || 300, height });
  let plot, shape;
  const observer = new ResizeObserver(() =>
    requestAnimationFrame(() => canvas.clientWidth && plot?.setSize(size())),
  );
  observer.observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot?.redraw(), { signal });
  signal.addEventListener("abort", () => {
    observer.disconnect();
    plot?.destroy();
  });

  const plain = (index) =>
    `${plot.data
      .slice(1)
      .map((column) => number(column[index], 5) + (y.suffix ?? ""))
      .join(", ")} at ${number(plot.data[0][index], 7)}${x.suffix ?? ""}`;
  const onCursor = ({ cursor }) =>
    (values.textContent = cursor.idx == null ? "" : (readout ?? plain)(cursor.idx, plot.data));
  const tight = (_, least, most) =>
    least == null ? [1, 10] : least < most ? [least, most] : [least, least + 1];
  const { range, ...yAxis } = y;

  function draw(data, series, bands = []) {
    if (plot && shape === `${series.length} ${bands.length}`) return plot.setData(data);
    shape = `${series.length} ${bands.length}`;
    plot?.destroy();
    plot = new uPlot(
      {
        ...size(),
        padding: [6, 14, x.show === false ? 6 : 0, 0],
        legend: { show: false },
        cursor: { y: false, points: { show: false }, sync: sync && { key: sync } },
        scales: {
          x: { time: false, distr: x.log ? 3 : 1, range: tight },
          y: { distr: y.log ? 3 : 1, range: range ?? spanning(levels, y.log) },
        },
        axes: [axis(x, false), axis(yAxis, true)],
        series: [
          {},
          ...series.map((each) => ({
            width: 1.5,
            pxAlign: each.paths ? 1 : 0,
            points: { show: false },
            ...each,
          })),
        ],
        bands,
        hooks: { draw: [(drawn) => drawLevels(drawn, levels)], setCursor: [onCursor] },
      },
      data,
      canvas,
    );
  }
  return { element, draw };
}

/** Says which colour is which. A name that is false keeps its colour unused. */
export const legend = (names) =>
  h(
    "p.legend",
    null,
    names.map((name, index) => name && h("span", null, h(`i.series-${index % COLOURS}`), name)),
  );

export const steps = uPlot.paths.stepped({ align: 1 });
