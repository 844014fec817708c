// Where a job's data come from: a log file with its columns chosen, a session, or an earlier upload.

import { get, post, resource } from "../api.js";
import { h, replace } from "../dom.js";
import { count, duration, title, withUnit } from "../format.js";
import { failure, field, note, select, table } from "../widgets.js";

const ROLES = [
  ["", "not used"],
  ["inputs", "input"],
  ["outputs", "output"],
  ["time", "time"],
];
const ENCODINGS = [
  ["", "UTF-8"],
  ["cp1252", "Windows-1252"],
  ["utf-16", "UTF-16"],
];
const DECIMALS = [
  ["", "automatic"],
  [".", "point"],
  [",", "comma"],
];

const asOptions = (pairs) => Object.fromEntries(pairs.filter(([, value]) => value));
const bothSides = (channels) => ({ inputs: channels("inputs"), outputs: channels("outputs") });

/** The drop zone and the choice of columns. `upload()` stores the file and gives the dataset. */
function filePicker(signal, changed) {
  const chooser = h("input", { type: "file", onchange: () => chooser.files[0] && take(chooser.files[0]) });
  const prompt = h("span", null, "Drop a log file here, or click to choose one");
  const zone = h("label.drop", null, chooser, prompt, note("CSV and text, LVM, TDMS, MAT, MF4, NumPy"));
  const details = h("div");
  const dt = h("input", { inputmode: "decimal" });
  const encoding = select({ onchange: () => take(file) }, ENCODINGS);
  const decimal = select({ onchange: () => take(file) }, DECIMALS);
  const textFields = [field("Text encoding", encoding), field("Decimal mark", decimal)];
  const reading = () => ({
    filename: file.name,
    ...asOptions([
      ["encoding", encoding.value],
      ["decimal", decimal.value],
    ]),
  });
  let file, layout;
  let roles = [];

  function showColumns() {
    const usable = layout.columns.filter(({ kind, name }) => kind === "number" && name !== layout.time);
    roles = usable.map((column) => [
      column,
      select({ "aria-label": `Role of ${column.name}`, onchange: changed }, ROLES),
    ]);
    Object.assign(dt, { value: "", placeholder: layout.dt ? "from the file" : "" });
    const help = layout.dt ? `The file gives ${duration(layout.dt)}.` : "The file gives none.";
    const rows = roles.map(([column, role]) => [withUnit(column), count(column.rows), role]);
    replace(
      details,
      h("div.column-list", null, table(["Column", "Rows", "Role"], rows)),
      h("div.fields", null, field("Sample time (s)", dt, help), textFields),
    );
  }

  async function take(chosen) {
    [file, layout, roles] = [chosen, null, []];
    prompt.textContent = file.name;
    chooser.value = "";
    replace(details, note("Reading the columns…"));
    changed();
    try {
      const found = await post("datasets/columns", { body: chosen, query: reading(), signal });
      if (file !== chosen) return;
      layout = found;
      showColumns();
    } catch (error) {
      if (file === chosen) replace(details, failure(error.message), h("div.fields", null, textFields));
    }
  }

  const columns = (side) => roles.filter(([, role]) => role.value === side).map(([column]) => column);

  function upload() {
    if (!layout) throw new Error("Choose a log file first.");
    if (!columns("outputs").length) throw new Error("Mark at least one column as an output.");
    if (columns("time").length > 1) throw new Error("Mark only one column as the time.");
    if (!(layout.dt || dt.value.trim() || columns("time").length)) {
      throw new Error("Give the sample time, or mark a column as the time.");
    }
    const [inputs, outputs, time] = ["inputs", "outputs", "time"].map((side) =>
      columns(side).map(({ number }) => `#${number}`),
    );
    return post("datasets", {
      body: file,
      query: { ...reading(), inputs, outputs, time, dt: dt.value.trim() || null },
      signal,
    });
  }
  return { element: h("div", null, zone, details), zone, take, upload, columns };
}

/** `source()` gives `{session}` or `{dataset}` for a job, and `channels()` what is known of its inputs and outputs. */
export function sourcePicker(signal, { sessions, datasets, chosen, changed }) {
  const picker = filePicker(signal, changed);
  const option = (kind, item) => {
    const value = `${kind}:${item.id}`;
    const channels = item.outputs ? `: ${item.inputs.join(", ")} → ${item.outputs.join(", ")}` : "";
    return h(
      "option",
      { value, selected: value === chosen },
      `${title(item)}${channels} (${count(item.samples)} samples)`,
    );
  };
  const uploads = h(
    "optgroup",
    { label: "Uploads" },
    datasets.map((each) => option("dataset", each)),
  );
  const menu = h(
    "select",
    { "aria-label": "Data", onchange: follow },
    h("option", { value: "file:" }, "A new log file"),
    h(
      "optgroup",
      { label: "Sessions" },
      sessions.map((each) => option("session", each)),
    ),
    uploads,
  );
  const selection = () => menu.value.split(":");
  let stored = {};

  async function follow() {
    const [kind, id] = selection();
    picker.element.hidden = kind !== "file";
    if (kind === "dataset")
      stored = bothSides((side) => datasets.find((each) => each.id === id)[side].map((name) => ({ name })));
    if (kind === "session")
      stored = (await get(resource("sessions", id), { signal, query: { fresh: false } })).config;
    changed();
  }

  // The whole page takes a drop: one that just missed the zone would make the browser open the file.
  const onDrag = (event) => {
    event.preventDefault();
    picker.zone.classList.toggle("over", event.type === "dragover");
    if (event.type !== "drop" || !event.dataTransfer.files.length || menu.matches(":disabled")) return;
    menu.value = "file:";
    follow();
    picker.take(event.dataTransfer.files[0]);
  };
  for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, onDrag, { signal });

  async function source() {
    if (selection()[0] === "file") {
      // It stays chosen, so that a second method runs on the same upload.
      const dataset = await picker.upload();
      datasets.unshift(dataset);
      uploads.prepend(option("dataset", dataset));
      menu.value = `dataset:${dataset.id}`;
      await follow();
    }
    const [kind, id] = selection();
    return { [kind]: id };
  }
  const channels = () => (selection()[0] === "file" ? bothSides(picker.columns) : stored);
  queueMicrotask(follow);
  return { element: h("div", null, field("Data", menu), picker.element), source, channels };
}
