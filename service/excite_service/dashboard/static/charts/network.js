// A directed graph on a circle. A thicker arrow explains more.

import { svg } from "../dom.js";

const RADIUS = 120;
const NODE = 6;

export function network(names, edges, strengths) {
  const place = (node, radius = RADIUS) => {
    const angle = (2 * Math.PI * node) / names.length;
    return [radius * Math.sin(angle), -radius * Math.cos(angle)];
  };
  const arrow = ([from, to], index) => {
    if (from === to) return null;
    const [[x1, y1], [x2, y2]] = [place(from), place(to)];
    // Bent to one side, so that the arrow back does not hide it.
    const [bendX, bendY] = [(x1 + x2) / 2 + 0.12 * (y2 - y1), (y1 + y2) / 2 - 0.12 * (x2 - x1)];
    const short = (NODE + 8) / Math.hypot(x2 - bendX, y2 - bendY);
    const d = `M${x1} ${y1}Q${bendX} ${bendY} ${x2 - short * (x2 - bendX)} ${y2 - short * (y2 - bendY)}`;
    return svg("path", {
      class: "edge",
      d,
      "stroke-width": 0.8 + 2.5 * strengths[index],
      "marker-end": "url(#arrow)",
    });
  };
  const node = (name, index) => {
    const [[cx, cy], [x, y]] = [place(index), place(index, RADIUS + 15)];
    const anchor = Math.abs(x) < 1 ? "middle" : x > 0 ? "start" : "end";
    const text = name.length > 14 ? `${name.slice(0, 13)}…` : name;
    return [
      svg("circle", { cx, cy, r: NODE }, svg("title", null, name)),
      svg("text", { x, y: y + 4, "text-anchor": anchor }, text),
    ];
  };
  const head = {
    id: "arrow",
    refX: 1,
    refY: 4,
    markerWidth: 8,
    markerHeight: 8,
    markerUnits: "userSpaceOnUse",
    orient: "auto",
  };
  return svg(
    "svg",
    {
      class: "network",
      viewBox: "-230 -150 460 300",
      role: "img",
      "aria-label": "Which signal drives which",
    },
    svg("marker", head, svg("path", { d: "M0 0L8 4L0 8z" })),
    edges.map(arrow),
    names.map(node),
  );
}
