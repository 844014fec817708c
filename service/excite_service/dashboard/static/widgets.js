// The small parts that every page is made of.

import { h } from "./dom.js";
import { NONE, label, number } from "./format.js";

const TONES = {
  busy: ["running", "queued"],
  good: ["trusted", "certified", "done", "passed", "chosen"],
  warn: ["stopping", "doubtful", "provisional"],
  bad: ["aborted", "failed", "not certified"],
};

export function badge(word) {
  const tone = Object.keys(TONES).find((key) => TONES[key].includes(word)) ?? "plain";
  return word ? h(`span.badge.${tone}`, null, word) : NONE;
}

export const card = (heading, ...children) => h("section.card", null, h("h2", null, heading), children);

export const note = (...text) => h("p.note", null, text);

export const failure = (text) => h("p.failure", { role: "alert" }, text);

/** Large figures side by side, from `[name, value, remark]` entries. */
export const facts = (entries) =>
  h(
    "dl.facts",
    null,
    entries
      .filter(Boolean)
      .map(([name, value, remark]) =>
        h("div", null, h("dt", null, name), h("dd", null, value), remark && h("dd.note", null, remark)),
      ),
  );

/** `rows` are arrays of cells. With `keys` it is a list of items, which a narrow screen stacks. */
export function table(header, rows, keys) {
  const cell = (content, column) => h("td", { "data-label": keys && header[column] }, content);
  return h(
    "div.scroll",
    null,
    h(
      keys ? "table.items" : "table.figures",
      null,
      h(
        "thead",
        null,
        h(
          "tr",
          null,
          header.map((name) => h("th", { scope: "col" }, name)),
        ),
      ),
      h(
        "tbody",
        null,
        rows.map((row, index) => h("tr", { "data-id": keys?.[index] }, row.map(cell))),
      ),
    ),
  );
}

const MOST_ROWS = 64;

/** A matrix, with `± errors` if given. Rows and columns without names are numbered. */
export function matrix(values, { rows = [], columns = [], errors } = {}) {
  const entry = (value, i, j) => [
    number(value),
    errors?.[i]?.[j] != null && h("span.note", null, ` ± ${number(errors[i][j], 2)}`),
  ];
  const part = values.slice(0, MOST_ROWS).map((row) => row.slice(0, MOST_ROWS));
  const width = values[0]?.length ?? 0;
  return [
    table(
      ["", ...(part[0] ?? []).map((_, j) => columns[j] ?? j)],
      part.map((row, i) => [rows[i] ?? i, ...row.map((value, j) => entry(value, i, j))]),
    ),
    Math.max(values.length, width) > MOST_ROWS &&
      note(`A corner of ${values.length} × ${width}. The download has it all.`),
  ];
}

export const findings = (list) =>
  h(
    "ul.findings",
    null,
    list.map(({ code, channel, message }) =>
      h("li", null, h("strong", null, label(code), channel && ` · ${channel}`), h("span", null, message)),
    ),
  );

export const field = (name, control, help) =>
  h("label.field", null, h("span", null, name), control, help && h("small", null, help));

/** `options` are `[value, text]` pairs. */
export const select = (attributes, options, chosen) =>
  h(
    "select",
    attributes,
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );

/** A button that is busy while `act()` runs, and says why if it fails. */
export function action(selector, text, act, attributes = {}) {
  const onclick = async ({ currentTarget: button }) => {
    if (button.classList.contains("waiting")) return;
    button.classList.add("waiting");
    try {
      await act();
    } catch (error) {
      toast(`${text} failed. ${error.message}`);
    } finally {
      button.classList.remove("waiting");
    }
  };
  return h(selector, { type: "button", onclick, ...attributes }, text);
}

function toast(text) {
  document.querySelector(".toast")?.remove();
  const dismiss = h("button", { onclick: () => box.remove() }, "Dismiss");
  const box = h("div.toast", { role: "alert" }, h("span", null, text), dismiss);
  document.querySelector("main").append(box);
}

/** Attributes for a control that the read-only token may not use. */
export const needsWrite = ({ write }) =>
  write ? {} : { disabled: true, title: "The read-only token cannot do this." };

/** Links between the pages of a list. */
export const pager = (path, cursor, next) =>
  h(
    "p.pager",
    null,
    cursor && h("a", { href: path }, "← Newest"),
    next && h("a", { href: `${path}?${new URLSearchParams({ cursor: next })}` }, "Older →"),
  );
