// Poles in the z-plane, against the unit circle.

import { svg } from "../dom.js";
import { number } from "../format.js";
import { COLOURS } from "./chart.js";

/** `sets` holds one list of `{real, imag}` for each colour. */
export function poleMap(sets) {
  const reach = 1.15 * Math.max(1, ...sets.flat().map(({ real, imag }) => Math.hypot(real, imag)));
  const scale = 100 / reach;
  const cross = ({ real, imag }, index) =>
    svg(
      "path",
      {
        class: `pole series-${index % COLOURS}`,
        d: "M-3.5 -3.5l7 7m0 -7l-7 7",
        // Each set is turned a little, so that poles which agree do not hide each other.
        transform: `translate(${scale * real} ${-scale * imag}) rotate(${(90 * index) / sets.length})`,
      },
      svg("title", null, complex(real, imag)),
    );
  return svg(
    "svg",
    {
      class: "pole-map",
      viewBox: "-100 -100 200 200",
      role: "img",
      "aria-label": "Poles and the unit circle",
    },
    svg("path", { class: "axes", d: "M-100 0H100M0 -100V100" }),
    svg("circle", { r: scale }),
    svg("text", { x: scale + 3, y: 13 }, "1"),
    svg("text", { x: -scale - 3, y: 13, "text-anchor": "end" }, "-1"),
    sets.map((poles, index) => poles.map((pole) => cross(pole, index))),
  );
}

export const complex = (real, imag) =>
  imag ? `${number(real, 5)} ± ${number(Math.abs(imag))}j` : number(real, 5);
