"""Time stamps become even ticks, and time is never closed up."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from excite.files import read_record

ROWS = np.arange(2000)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("time") / "log.npz"

    def read(time, y, u=None, **options):
        np.savez(path, time=time, y=y, u=y if u is None else u)
        record = read_record(path, "u", "y", **options)
        return record, [finding.code for finding in record.findings]

    return read


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    dt=st.sampled_from([1e-6, 0.001, 1 / 300, 0.1, 7.0]),
    start=st.sampled_from([0, -50, 1e4]),
    loss=st.sampled_from([0, 0.0005, 0.02, 0.5]),
    jitter=st.sampled_from([0, 0.01, 0.1]),
    seed=st.integers(0, 99),
)
def test_lost_rows_become_missing_rows_at_their_own_ticks(read, dt, start, loss, jitter, seed):
    rng = np.random.default_rng(seed)
    kept = ROWS[(rng.random(len(ROWS)) >= loss) | (ROWS == 0) | (ROWS[-1] == ROWS)]
    record, codes = read((start + kept + rng.uniform(-jitter, jitter, len(kept))) * dt, kept)
    ((_, y),) = record.runs
    assert np.flatnonzero(np.isfinite(y)).tolist() == kept.tolist()
    assert record.dt == pytest.approx(dt, rel=1e-3 if jitter else 1e-9)
    assert ("lost_rows" in codes) == (len(kept) < len(ROWS))


@pytest.mark.parametrize("dt", [1 / 300, 0.0015, 1 / 1024, 0.0025])
def test_stamps_rounded_when_written_are_still_even(read, dt):
    record, codes = read(np.round(ROWS * dt, 3), ROWS)
    assert record.runs[0].y[:, 0].tolist() == ROWS.tolist()
    assert record.dt == pytest.approx(dt, rel=1e-3)
    assert "resampled" not in codes


def test_uneven_stamps_are_resampled_and_keep_the_lag(read):
    rng = np.random.default_rng(0)
    steps, u, y = rng.uniform(0.05, 0.15, 4000), np.repeat(rng.choice([-1.0, 1], 800), 5), np.zeros(4000)
    for k in range(3999):
        y[k + 1] = u[k] + (y[k] - u[k]) * np.exp(-steps[k])
    record, codes = read(np.cumsum(steps) - steps, y, u)
    ((u, y),) = record.runs
    pole, gain = np.linalg.lstsq(np.hstack([y, u])[:-1], y[1:, 0])[0]
    assert codes == ["resampled"]
    assert -record.dt / np.log(pole) == pytest.approx(1, rel=0.05)
    assert gain / (1 - pole) == pytest.approx(1, rel=0.05)


def test_a_hole_in_uneven_stamps_is_not_interpolated(read):
    time = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.15, len(ROWS))) + 10 * (ROWS > 1000)
    record, _ = read(time, ROWS, dt=0.1)
    assert np.isnan(record.runs[0].y).sum() == pytest.approx(100, abs=2)


@pytest.mark.parametrize(
    ("time", "code"),
    [
        (np.floor(ROWS * 0.1 + 0.35), "coarse_stamps"),
        (np.where(ROWS % 100 == 0, np.nan, ROWS * 0.1), "missing_stamps"),
        ((ROWS + 0.8 * (ROWS % 100 == 50)) * 0.1, None),
        (np.cumsum(np.random.default_rng(0).uniform(0.098, 0.102, len(ROWS))), None),
    ],
    ids=["coarse", "missing", "late", "drifting"],
)
def test_imperfect_stamps_keep_every_row_in_place(read, time, code):
    record, codes = read(time, ROWS)
    assert record.runs[0].y[:, 0].tolist() == ROWS.tolist()
    assert record.dt == pytest.approx(0.1, rel=1e-3)
    assert codes == ([code] if code else [])


@pytest.mark.parametrize(
    ("order", "code"),
    [
        (ROWS[::-1], "reordered"),
        (np.r_[:10, 11, 10, 12:2000], "reordered"),
        (np.r_[:10, 9:2000], "repeated_stamps"),
    ],
)
def test_rows_out_of_order_or_repeated(read, order, code):
    record, codes = read(order * 0.1, order)
    assert (record.runs[0].y[:, 0].tolist(), codes) == (ROWS.tolist(), [code])


@pytest.mark.parametrize("time", [ROWS % 500 * 0.1, ROWS * 0.1 + ROWS // 500 * 1e7], ids=["restart", "pause"])
def test_a_restart_or_a_long_pause_begins_a_run(read, time):
    record, codes = read(time, ROWS)
    assert ([len(run.y) for run in record.runs], record.dt, codes) == ([500] * 4, 0.1, ["several_runs"])


def test_an_event_log_holds_its_inputs_between_their_rows(read):
    time = np.r_[ROWS * 0.01, 0, 5.003]
    y, u = np.r_[ROWS, np.nan, np.nan], np.r_[ROWS * np.nan, 1, 11]
    order = np.argsort(time, kind="stable")
    record, codes = read(time[order], y[order], u[order])
    ((u, y),) = record.runs
    assert (record.dt, y[:, 0].tolist(), codes) == (0.01, ROWS.tolist(), ["resampled"])
    assert u[:, 0] == pytest.approx([1] * 500 + [8] + [11] * 1499)
