"""``excite fit``."""

from __future__ import annotations

import contextlib
import gc
import inspect
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from excite_service.cli import terminal

if TYPE_CHECKING:
    from excite_solvers.record import Record
    from excite_solvers.registry import Method
    from excite_solvers.results import Result

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(add_help_option=False)
@click.argument("files", nargs=-1, metavar="FILE...", type=click.Path(path_type=Path))
@click.option("--inputs", "-u", multiple=True, metavar="A,B", help="Columns, by name or zero-based number.")
@click.option("--outputs", "-y", multiple=True, metavar="C,D", help="Without these, the columns are listed.")
@click.option("--dt", type=float, metavar="S", help="Seconds between rows.  [default: the file's own]")
@click.option("--time", metavar="COLUMN", help="The time stamps, if their name does not show it; or none.")
@click.option("--decimal", type=click.Choice([".", ","]), help="Where nothing shows what 1,234 means.")
@click.option("--encoding", metavar="NAME", help="Of text that is not UTF-8, such as utf-16 or cp1252.")
@click.option("--method", "-m", metavar="NAME", help="With --help, its parameters.  [default: auto]")
@click.option(
    "--param", "-p", "params", multiple=True, metavar="KEY=VALUE", help="JSON, a word, or @FILE.json."
)
@click.option("--continuous", is_flag=True, help="Also give the model in continuous time.")
@click.option("--tf", is_flag=True, help="Also give transfer functions; in s with --continuous.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, as a job gives it.")
@click.option("--out", "-o", type=_FILE, help="Save the result as .json or .mat; a design also as .csv.")
@click.option("--plot", "figure", type=_FILE, help="Draw the result, as .png, .svg or .pdf.")
@click.option("--methods", "list_methods", is_flag=True, help="List the methods and exit.")
@click.option("--help", "-h", "show_help", is_flag=True, help="Show this message and exit.")
def fit(
    files: tuple[Path, ...],
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    method: str | None,
    params: tuple[str, ...],
    continuous: bool,
    tf: bool,
    as_json: bool,
    out: Path | None,
    figure: Path | None,
    list_methods: bool,
    show_help: bool,
    **reading: Any,
) -> None:
    """Fit a model to log files, with no server. Several files are separate runs of one plant.

    Reads CSV and other text tables, LVM, TDMS, MAT, MF4 and NumPy.

    \b
      excite fit log.csv --inputs heater --outputs temperature --plot fit.png
      excite fit --method pem --help
    """
    if show_help and not method:
        return click.echo(click.get_current_context().get_help())
    gc.set_threshold(100_000)  # Loading the solvers makes many objects that last, and no garbage.
    from excite import export, plots
    from excite.files import read_record
    from excite_solvers.registry import all_methods, find_method

    if list_methods:
        return terminal.echo_table((each.name, each.summary) for each in all_methods())
    if show_help:
        return click.echo(_method_help(find_method(method or "auto")))
    if not files:
        raise click.UsageError("Name a log file.")
    if not outputs:
        _show_columns(files[0], reading)
        raise click.UsageError("Choose columns with --inputs and --outputs.")
    _check_target(out, export.SUFFIXES if method == "design" else (".json", ".mat"), files)
    _check_target(figure, plots.SUFFIXES, files)

    record = read_record(files, inputs, outputs, **reading)
    result = _run(find_method(method or "auto"), record, dict(map(_parameter, params)))
    forms: dict[str, Any] = {}
    try:
        forms = _forms(result, continuous, tf)
    finally:  # A form that cannot be given must not cost the fit.
        if as_json:
            click.echo(export.to_json(result, **forms), nl=False)
        else:
            summaries = [_describe(record), result.summary(), *(form.summary() for form in forms.values())]
            terminal.echo(*"\n".join(summaries).split("\n"))
        if out:
            export.save(result, out, **forms)
    if figure:
        plots.plot(result, record, figure)
    return None


def _show_columns(file: Path, reading: dict[str, Any]) -> None:
    from excite.files import list_columns

    found = list_columns(file, decimal=reading["decimal"], encoding=reading["encoding"])
    rows = [(each.number, each.name, each.unit, each.kind, f"{each.rows:,}") for each in found.columns]
    terminal.echo_table([("NUMBER", "NAME", "UNIT", "KIND", "ROWS"), *rows])
    click.echo(f"Sample time: {f'{found.dt:g} s' if found.dt else 'not given; use --dt'}\n")


def _check_target(path: Path | None, suffixes: tuple[str, ...], files: tuple[Path, ...]) -> None:
    """Refuse now what would fail after a long fit, or would destroy the log."""
    from excite.export import check_suffix

    if path is None:
        return
    if path.exists() and any(file.exists() and path.samefile(file) for file in files):
        raise click.UsageError(f"Writing {path} would overwrite the log. Give the result another name.")
    check_suffix(path, suffixes)
    if not path.parent.is_dir():
        raise click.UsageError(f"There is no folder {path.parent}.")


def _parameter(setting: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in setting.partition("="))
    if not equals:
        raise click.UsageError(f"Write --param as KEY=VALUE, not {setting!r}.")
    key = key.replace("-", "_")
    if value.startswith("@"):
        value = Path(value[1:]).read_text("utf-8-sig", errors="replace").strip()
    if value in ("", "None"):
        return key, None
    for spelling in (value, f"[{value}]"):  # A list of numbers needs no brackets.
        with contextlib.suppress(ValueError, RecursionError):
            return key, json.loads(spelling)
    if value.startswith(("[", "{")):
        raise click.UsageError(f"The value of {key} is not JSON. Quote it, as in '{key}={{\"a\": [1, 2]}}'.")
    return key, value


def _run(method: Method, record: Record, params: dict[str, Any]) -> Result:
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(desc=method.name, total=1.0, bar_format=layout, disable=None, leave=False, delay=1) as bar:

        def show(fraction: float) -> None:
            bar.update(fraction - bar.n)

        return method.run(record, params, show)


def _forms(result: Result, continuous: bool, tf: bool) -> dict[str, Any]:
    from excite.export import linear_model

    if not (continuous or tf):
        return {}
    if (model := linear_model(result)) is None:
        raise click.UsageError(
            f"--continuous and --tf need a linear model, which {result.method} does not give."
        )
    forms: dict[str, Any] = {"continuous": model.to_continuous()} if continuous else {}
    return forms | ({"transfer_function": model.to_transfer_function(continuous)} if tf else {})


def _describe(record: Record) -> str:
    runs = f" in {len(record.runs):,} runs" if len(record.runs) > 1 else ""
    return f"Read {record.samples:,} rows{runs}, {record.dt:g} s apart"


def _method_help(method: Method) -> str:
    schema = method.params.model_json_schema()
    formatter = click.HelpFormatter(max_width=110)
    formatter.write_usage("excite fit", f"FILE... --method {method.name} [--param KEY=VALUE]...")
    formatter.write("\n" + (inspect.getdoc(method.solve) or "").replace("``", "") + "\n")
    rows = []
    for name, field in schema.get("properties", {}).items():
        default = f"[default: {json.dumps(field['default'])}]" if field.get("default") is not None else ""
        needed = "[required]" if name in schema.get("required", ()) else default
        rows.append(
            (f"{name}={_form_of(field, schema)}", f"{field.get('description', '')}  {needed}".strip())
        )
    with formatter.section("Parameters"):
        formatter.write_dl(rows or [("none", "")], col_max=36)
    return formatter.getvalue().rstrip()


def _form_of(field: dict[str, Any], schema: dict[str, Any]) -> str:
    """How to write a value of this JSON Schema."""
    if "$ref" in field:
        return _form_of(schema["$defs"][field["$ref"].rpartition("/")[2]], schema)
    if "anyOf" in field:
        return "|".join(_form_of(each, schema) for each in field["anyOf"] if each.get("type") != "null")
    if "enum" in field or "const" in field:
        return "|".join(map(str, field.get("enum") or [field["const"]]))
    match field.get("type"):
        case "array" if "prefixItems" in field:
            return f"[{','.join(_form_of(each, schema) for each in field['prefixItems'])}]"
        case "array":
            return f"[{_form_of(field.get('items') or {'type': 'number'}, schema)},...]"
        case "object":
            return "{" + ",".join(field.get("properties", ["..."])) + "}"
        case "integer" if "minimum" in field and field.get("maximum", 2**53) < 2**31:
            return f"{field['minimum']}..{field['maximum']}"
        case "boolean":
            return "true|false"
    return str(field.get("type", "value")).upper()
