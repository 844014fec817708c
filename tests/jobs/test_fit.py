"""``excite.fit``, the ``fit`` command, and what they draw and save."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.io import loadmat
from scipy.signal import lfilter

import excite
from excite.export import save
from excite.files import read_record
from excite.plots import plot
from excite.records import as_record
from excite_service.cli import main
from excite_solvers.registry import all_methods
from excite_solvers.results import parse_result

U = np.random.default_rng(0).choice([-1.0, 1], 600)
Y = lfilter([0, 0.1], [1, -0.9], U) + np.random.default_rng(1).normal(0, 0.001, 600)
COLUMNS = ["--inputs", "heater", "--outputs", "$temp$"]


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.c_[np.arange(600) * 0.5, U + 40, Y + 300]
    for name, part in {"log.csv": rows, "late.csv": rows[300:]}.items():
        np.savetxt(name, part, delimiter=",", header="Time,Heater,$Temp$", comments="")
    np.savetxt("gaps.csv", rows[np.random.default_rng(2).random(600) > 0.02], header="time heater $temp$")
    return lambda *arguments: CliRunner().invoke(main, ["fit", *arguments], catch_exceptions=False)


def test_fit_takes_arrays_or_a_record():
    result = excite.fit(U, Y, dt=0.5, input_names="heater")
    assert (result.method, result.model.inputs, result.model.dt) == ("auto", ["heater"], 0.5)
    assert result.model.poles[0].real == pytest.approx(0.9, abs=1e-3)
    assert excite.fit(excite.Record.of(U, Y), method="pem", order=2).model.order == 2
    with pytest.raises(excite.InvalidInputError, match="Give y"):
        excite.fit(Y)


def test_the_summary_with_other_forms(fit):
    output = fit("log.csv", *COLUMNS, "--continuous", "--tf").output
    assert "Read 600 rows, 0.5 s apart\nOrder 1 model of $Temp$" in output
    assert "Continuous-time model" in output and "/ (s + 0.21" in output


def test_several_files_with_lost_rows_as_json(fit):
    run = fit(
        "late.csv", "gaps.csv", "-u", "1", "-y", "2", "-m", "pem", "-p", "order=1", "--json", "-o", "a.json"
    )
    result = parse_result(json.loads(run.stdout))
    assert result.model.poles[0].real == pytest.approx(0.9, abs=1e-3)
    assert (result.findings[0].code, result.findings[0].message[:9]) == ("lost_rows", "gaps.csv:")
    with open("a.json") as file:
        assert file.read() == run.stdout


def test_mat_and_plot(fit, tmp_path):
    assert fit("log.csv", *COLUMNS, "--tf", "--out", "a.mat", "--plot", "a.png").exit_code == 0
    saved = loadmat("a.mat", simplify_cells=True)
    assert (saved["A"], saved["Ts"]) == (pytest.approx(0.9, abs=1e-3), 0.5)
    assert saved["transfer_function"]["denominator"] == pytest.approx([1, -saved["A"]])
    assert saved["model"]["inputs"] == "Heater"
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_designed_input_reads_back_from_its_csv(fit, tmp_path):
    (tmp_path / "limits.json").write_text('[{"name": "Heater", "min": 39.5, "max": 40.5, "rest": 40}]')
    options = ["-m", "design", "-p", "samples=50", "-p", "inputs=@limits.json", "--json", "-o", "next.csv"]
    u = json.loads(fit("log.csv", *COLUMNS, *options).stdout)["u"]
    record = read_record("next.csv", outputs="heater")
    assert (record.dt, record.runs[0].y.tolist(), np.abs(np.subtract(u, 40)).max()) == (0.5, u, 0.5)


def test_a_method_without_inputs(fit):
    assert [0, 1] in json.loads(fit("log.csv", "-y", "1,2", "-m", "graph", "--json").stdout)["edges"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["log.csv"], "2       $Temp$"),
        (["nope.csv", *COLUMNS], "nope.csv: No such file"),
        (["log.csv", *COLUMNS, "-p", "order"], "KEY=VALUE"),
        (["log.csv", *COLUMNS, "-p", "order=many"], "order"),
        (["log.csv", *COLUMNS, "-m", "design", "-o", "log.csv"], "would overwrite the log"),
        (["log.csv", *COLUMNS, "-o", "a.csv"], ".json, .mat"),
        (["log.csv", *COLUMNS, "--plot", "no/a.png"], "no folder"),
        (["log.csv", *COLUMNS, "--dt", "-1"], "must be positive"),
        (["log.csv", *COLUMNS, "-m", "frequency_response", "--tf"], "need a linear model"),
    ],
)
def test_mistakes_are_named(fit, arguments, message):
    run = fit(*arguments)
    assert run.exit_code and message in run.output


def test_help_comes_from_each_methods_declaration(fit):
    listing = fit("--methods").output
    for method in all_methods():
        text = fit("--method", method.name, "--help").output
        assert method.summary in listing
        assert all(f"  {name}=" in text for name in method.params.model_fields)


def test_the_plot_shows_the_measured_beside_the_simulated():
    record = excite.Record.of(U, Y + 300, 0.5)
    figure = plot(excite.fit(record, method="pem", order=1), record)
    time, gain, _, poles = figure.axes
    measured, simulated = (line.get_ydata() for line in time.lines)
    assert np.abs(measured - simulated).max() < 0.01 and measured[0] == Y[0] + 300
    assert gain.lines[0].get_ydata()[0] == pytest.approx(0, abs=0.1) and gain.collections
    assert poles.lines[1].get_xdata() == pytest.approx([0.9], abs=1e-3)


@pytest.mark.parametrize(
    ("method", "params", "title"),
    [
        ("frequency_response", {}, "Frequency response"),
        ("design", {"samples": 20}, "Designed input"),
        ("lspi", {}, "State feedback"),
        ("graph", {}, "Which signal"),
        ("gpca", {"modes": 1, "na": 1, "nb": 1}, "1 modes"),
        ("edmd", {}, "Koopman"),
    ],
)
def test_other_results_are_drawn_and_saved(tmp_path, method, params, title):
    record = excite.Record.of(U, Y)
    result = excite.fit(record, method=method, **params)
    assert plot(result, record).get_suptitle().startswith(title)
    save(result, tmp_path / "a.mat")
    assert loadmat(tmp_path / "a.mat", simplify_cells=True)["method"] == method


@pytest.mark.parametrize(
    ("u", "y", "dt"),
    [
        (list(U[:, None]), list(Y[:, None]), 0.5),
        (list(U), list(Y[:, None]), 0.5),
        (U, list(np.c_[Y, 2 * Y]), 0.5),
        (list(U[:, None]), list(np.c_[Y, 2 * Y]), 0.5),
        ([list(U[:250]), list(U[250:])], [list(Y[:250]), list(Y[250:])], 0.5),
        (np.split(U[:, None], 20), np.split(Y, 20), 0.5),
        (U, Y, np.array([[0.5]])),
    ],
)
def test_arrays_as_scripts_collect_them(u, y, dt):
    record = as_record(u, y, dt, None, None)
    assert record.dt == 0.5
    assert np.vstack([run.u for run in record.runs])[:, 0].tolist() == U.tolist()
    assert np.vstack([run.y for run in record.runs])[:, 0].tolist() == Y.tolist()
    assert min(len(run.y) for run in record.runs) >= 30


def test_a_masked_value_is_missing():
    (run,) = as_record(U, [np.ma.masked_greater(Y, 0)], 1, None, None).runs
    assert np.isnan(run.y[:, 0]).tolist() == (Y > 0).tolist()


@pytest.mark.parametrize(
    ("u", "y", "dt", "cause"),
    [
        (list(np.c_[U, U]), list(np.c_[Y, Y]), 1, "600 samples of 2 channels, or as many runs"),
        (U, Y, np.arange(600), "sample time in seconds"),
        (U, Y, "10 ms", "sample time in seconds"),
        ("log.csv", None, 1, "read_record"),
    ],
)
def test_doubtful_arguments_are_refused(u, y, dt, cause):
    with pytest.raises(excite.InvalidInputError, match=cause):
        excite.fit(u, y, dt)
