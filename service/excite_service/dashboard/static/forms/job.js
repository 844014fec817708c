// The form that starts a job.

import { get, post, resource } from "../api.js";
import { h, replace } from "../dom.js";
import { label } from "../format.js";
import { failure, field, note } from "../widgets.js";
import { paramsForm } from "./params.js";
import { sourcePicker } from "./source.js";

/** The newest of a kind, and the one that the address names even if it is older. */
async function choices(kind, wanted, signal) {
  const { items } = await get(kind, { signal, query: { limit: 100 } });
  if (!wanted || items.some(({ id }) => id === wanted)) return items;
  return [await get(resource(kind, wanted), { signal }), ...items];
}

export async function jobForm({ signal, write, query }, started) {
  const [{ items: methods }, sessions, datasets] = await Promise.all([
    get("methods", { signal, query: { limit: 100 } }),
    choices("sessions", query.get("session"), signal),
    choices("datasets", query.get("dataset"), signal),
  ]);
  const families = [...new Set(["linear", ...methods.map(({ family }) => family)])];
  const option = ({ name }) => h("option", { selected: name === "auto" }, name);
  const group = (family) =>
    h("optgroup", { label: label(family) }, methods.filter((m) => m.family === family).map(option));
  const menu = h("select", { "aria-label": "Method", onchange: showMethod }, families.map(group));
  const [about, outcome, run] = [h("div"), h("div"), h("button.primary", null, "Run")];
  const kind = query.has("dataset") ? "dataset" : "session";
  const data = sourcePicker(signal, {
    sessions,
    datasets,
    chosen: `${kind}:${query.get(kind)}`,
    changed: () => params.suggest(data.channels()),
  });
  let params;

  function showMethod() {
    const method = methods.find(({ name }) => name === menu.value);
    params = paramsForm(method.params);
    params.suggest(data.channels());
    replace(about, note(method.summary), params.element);
    replace(outcome);
  }

  async function onsubmit(event) {
    event.preventDefault();
    run.disabled = true;
    replace(outcome, note("Sending…"));
    try {
      const job = { method: menu.value, params: params.read(), ...(await data.source()) };
      await post("jobs", { json: job });
      replace(outcome);
      started();
    } catch (error) {
      replace(outcome, failure(error.message));
    } finally {
      run.disabled = false;
    }
  }

  showMethod();
  const buttons = h("div.buttons", null, run, !write && note("The read-only token cannot start jobs."));
  return h(
    "form",
    { onsubmit, novalidate: true },
    h(
      "fieldset",
      { disabled: !write },
      h(
        "div.columns.job",
        null,
        data.element,
        h("div", null, field("Method", menu), about, buttons, outcome),
      ),
    ),
  );
}
