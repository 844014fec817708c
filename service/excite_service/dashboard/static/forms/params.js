// A method's parameters, from its JSON Schema. An empty field leaves the choice to the method.

import { h, replace } from "../dom.js";
import { field, note, select } from "../widgets.js";

/** The schemas that a value may take, without null, and with references resolved. */
function variants(schema, definitions) {
  if (schema.$ref) return variants(definitions[schema.$ref.split("/").at(-1)], definitions);
  if (schema.anyOf) return schema.anyOf.flatMap((each) => variants(each, definitions));
  return schema.type === "null" ? [] : [schema];
}

const depth = (schema) => (schema.type === "array" ? 1 + depth(schema.items ?? {}) : 0);

/** A number, a list "1, 2", a matrix "1, 0; 0, 1", or JSON. Anything else goes as text, for the server to judge. */
function parse(text, kinds) {
  if (kinds.every(({ type }) => type === "string")) return text;
  if (/^[[{]/.test(text)) return JSON.parse(text);
  const value = (word) => (word === "null" ? null : Number.isFinite(Number(word)) ? Number(word) : word);
  const rows = text.split(";").map((row) =>
    row
      .split(/[\s,]+/)
      .filter(Boolean)
      .map(value),
  );
  const forms = [
    rows.flat().length === 1 ? rows[0][0] : undefined,
    rows.length === 1 ? rows[0] : undefined,
    rows,
  ];
  return (
    forms.find((form, level) => form !== undefined && kinds.some((kind) => depth(kind) === level)) ?? text
  );
}

function textControl(key, schema, kinds, required) {
  const deepest = Math.max(...kinds.map(depth));
  const example = ["", ", like 1, 2", ", like 1, 0; 0, 1"][deepest] ?? ", as JSON";
  const hint = schema.default ?? (required ? "required" : "optional") + example;
  const input = h("input", {
    name: key,
    placeholder: String(hint),
    autocomplete: "off",
    spellcheck: "false",
  });
  const read = () => {
    try {
      return input.value.trim() ? parse(input.value.trim(), kinds) : undefined;
    } catch {
      throw new Error(`${key} begins like JSON, but is not valid JSON.`);
    }
  };
  return { element: field(key, input, schema.description), read };
}

function choiceControl(key, schema, values) {
  const words = (value) => ({ true: "yes", false: "no" })[value] ?? value;
  const others = values
    .filter((value) => value !== schema.default)
    .map((value) => [JSON.stringify(value), words(value)]);
  const menu = select({ name: key }, [["", words(schema.default ?? "automatic")], ...others]);
  return {
    element: field(key, menu, schema.description),
    read: () => (menu.value ? JSON.parse(menu.value) : undefined),
  };
}

/** A row of fields for each input or output of the data, filled in with what is known of it. */
function channelsControl(key, schema, item, definitions) {
  const body = h("div");
  const keys = Object.keys(item.properties).filter((name) => name !== "name" && name !== "unit");
  let rows = [];
  let shown;

  function suggest(channels) {
    const known = channels[key] ?? [];
    if (shown === JSON.stringify(known)) return;
    shown = JSON.stringify(known);
    rows = known.map((channel) => {
      const bare = (name) => [name, { ...item.properties[name], default: "", description: null }];
      const form = objectControl({ properties: Object.fromEntries(keys.map(bare)) }, definitions);
      for (const input of form.element.querySelectorAll("input")) input.value = channel[input.name] ?? "";
      return { name: channel.name, form };
    });
    replace(
      body,
      rows.length
        ? rows.map(({ name, form }) => [h("h3", null, name), form.element])
        : note("Choose the data first."),
    );
  }

  function read() {
    const given = rows.flatMap(({ name, form }) => (form.read() ? [{ name, ...form.read() }] : []));
    return given.length ? given : undefined;
  }
  return {
    element: h("fieldset.group.compact", null, h("legend", null, key), note(schema.description), body),
    read,
    suggest,
  };
}

function control(key, schema, definitions, required) {
  const kinds = variants(schema, definitions);
  const choices = kinds.map(
    (kind) => kind.enum ?? ("const" in kind ? [kind.const] : kind.type === "boolean" && [true, false]),
  );
  if (choices.every(Boolean)) return choiceControl(key, schema, choices.flat());
  const [first] = kinds;
  if (first.properties) {
    const inner = objectControl(first, definitions);
    const about = note(schema.description ?? first.description);
    return { ...inner, element: h("fieldset.group", null, h("legend", null, key), about, inner.element) };
  }
  const [item] = first.items ? variants(first.items, definitions) : [];
  if (item?.properties?.name && (key === "inputs" || key === "outputs"))
    return channelsControl(key, schema, item, definitions);
  return textControl(key, schema, kinds, required);
}

function objectControl({ properties = {}, required = [] }, definitions) {
  const controls = Object.entries(properties).map(([key, schema]) => [
    key,
    control(key, schema, definitions, required.includes(key)),
  ]);
  function read() {
    const given = controls
      .map(([key, each]) => [key, each.read()])
      .filter(([, value]) => value !== undefined);
    return given.length ? Object.fromEntries(given) : undefined;
  }
  const suggest = (channels) => controls.forEach(([, each]) => each.suggest?.(channels));
  return {
    element: h(
      "div.fields",
      null,
      controls.map(([, { element }]) => element),
    ),
    read,
    suggest,
  };
}

/** `read()` gives the parameters, and `suggest({inputs, outputs})` tells the form about the data's channels. */
export function paramsForm(schema) {
  const form = objectControl(schema, schema.$defs ?? {});
  return { ...form, read: () => form.read() ?? {} };
}
