"""A session's CSV export reads back as the very record that a job on that session gets."""

import numpy as np
import pytest

import excite
from excite.files import read_record


@pytest.mark.parametrize(
    ("dt", "names", "lost"),
    [
        (0.01, ("u", "y"), 0),
        (1 / 300, ("=SUM(A1)", "-y"), 3),
        (1e-7, ("time", "seq"), 5),
        (86400.5, ('a, "b"; c', "T (°C)"), 7),
        (0.001, ("10", "on"), 4),
        (0.1, ("dt", "Ts"), 0),
    ],
)
def test_every_value_and_gap_comes_back(tmp_path, dt, names, lost):
    config = {
        "dt": dt,
        "inputs": [{"name": names[0], "min": -1e-3, "max": 1 / 3}],
        "outputs": [{"name": names[1]}],
    }
    rng = np.random.default_rng(0)
    with excite.local(config | {"planner": {"kind": "random"}}) as session:
        for seq in range(60):
            if not lost or seq % lost != 1:
                session.step([np.nan if seq == 30 else rng.normal() * 1e-7], seq=seq)
        log = session.samples()
        session.export(tmp_path / "log.csv")
    record = read_record(tmp_path / "log.csv", *names)
    ((u, y),) = record.runs
    assert (record.dt, record.inputs + record.outputs) == (dt, names)
    assert np.array_equal(u[log.seq], log.u, equal_nan=True) and np.array_equal(
        y[log.seq], log.y, equal_nan=True
    )
    assert np.isnan(np.delete(y, log.seq)).all() and len(y) == log.seq[-1] + 1
