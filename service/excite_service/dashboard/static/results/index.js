// Shows a job's result. Each kind offers `facts` for its headline and for comparisons, `cards`, and may
// offer `response`, `poles` and `numbers` to be compared. A kind that is not listed shows its fields as they are.

import { h } from "../dom.js";
import { card, facts, findings } from "../widgets.js";
import { controller, densityControl } from "./control.js";
import { design } from "./design.js";
import { allFields } from "./fields.js";
import { graph } from "./graph.js";
import { koopman } from "./koopman.js";
import { interpolation, linear } from "./linear.js";
import { spectrum } from "./spectrum.js";
import { switched } from "./switched.js";

const KINDS = {
  linear,
  interpolation,
  spectrum,
  design,
  graph,
  switched,
  controller,
  density_control: densityControl,
  edmd: koopman,
  koopman_convex: koopman,
};

const unknown = { facts: () => [], cards: () => [[], []] };

export const kindOf = (result) => KINDS[result.kind] ?? unknown;

export function resultView({ result, summary }, signal) {
  const kind = kindOf(result);
  const [left, right, ...wide] = kind.cards(result, signal);
  return [
    h("section.card", null, kind === unknown ? h("pre", null, summary) : facts(kind.facts(result))),
    result.findings.length > 0 && card("Findings", findings(result.findings)),
    h("div.columns", null, h("div", null, left), h("div", null, right)),
    wide,
    allFields(result),
  ];
}
