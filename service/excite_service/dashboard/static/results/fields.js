// Every field of a result, as it is, for what the tailored cards leave out.

import { h } from "../dom.js";
import { NONE, count, number } from "../format.js";
import { matrix, note } from "../widgets.js";

const MOST_ITEMS = 24;

const isPlain = (value) => value === null || typeof value !== "object";
const text = (value) =>
  value === null ? NONE : typeof value === "number" ? number(value, 7) : String(value);

function shape(value) {
  return Array.isArray(value) ? [count(value.length), ...shape(value[0])] : [];
}

/** Built only when opened: a result may hold a million numbers. */
function folded(selector, heading, content) {
  const ontoggle = ({ target }) => target.children.length === 1 && target.append(h("div", null, content()));
  return h(selector, { ontoggle }, h("summary", null, heading));
}

function contents(value) {
  if (Array.isArray(value) && value.every((row) => Array.isArray(row) && row.every(isPlain)))
    return matrix(value);
  const entries = Array.isArray(value)
    ? value.slice(0, MOST_ITEMS).map((item, i) => [i, item])
    : Object.entries(value);
  return [entries.map(entry), value.length > MOST_ITEMS && note("The download has the rest.")];
}

function entry([key, value]) {
  const name = h("code", null, key);
  if (isPlain(value)) return h("p", null, name, text(value));
  if (Array.isArray(value) && value.every(isPlain)) {
    const more = value.length > MOST_ITEMS && `, … (${count(value.length)} in all)`;
    return h("p", null, name, value.slice(0, MOST_ITEMS).map(text).join(", ") || NONE, more);
  }
  return folded("details", [name, shape(value).join(" × ")], () => contents(value));
}

export const allFields = (result) => folded("details.card.tree", "All fields", () => contents(result));
