"""Compile, or load from the cache, all that a session calls, so that no rig ever waits for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from excite_solvers.config import SessionConfig
from excite_solvers.estimation import warmup as estimation
from excite_solvers.online.experiment import Experiment
from excite_solvers.online.kernels import ticks
from excite_solvers.online.kernels.state import model_handle, rig_handle
from excite_solvers.online.rig_state import new_rig
from excite_solvers.online.working_model import first_layout, new_model


def warm_up(progress: Callable[[str], None] | None = None) -> None:
    """``progress`` is told the name of each part before it is made ready."""
    for name, part in (
        ("the planner", _planner),
        ("the estimator", estimation.warm_up),
        ("a trial run", _trial),
    ):
        if progress:
            progress(name)
        part()


def _config() -> SessionConfig:
    return SessionConfig.parse(
        {"dt": 1, "inputs": [{"name": "u", "min": -1, "max": 1}], "outputs": [{"name": "y"}]}
    )


@cache
def _planner() -> None:
    config = _config()
    experiment = Experiment(config)
    experiment.step(0, [0.0])
    experiment.step(1, [0.0], [0.0])
    experiment.tidy()
    experiment.stop()
    Experiment(config).block(0, [0.0], [0.0], 1)
    rig, model = rig_handle(new_rig(config)), model_handle(new_model(config, first_layout(config)))
    ticks.input_before(rig, 0)
    ticks.relearn(rig, model, np.zeros((1, 3)))
    ticks.regressors(model, np.zeros((1, 1)), np.zeros((1, 1)))


@cache
def _trial() -> None:
    """Build the schemas and load the libraries that only a review or a snapshot needs."""
    experiment, y = Experiment(_config()), 0.0
    for seq, noise in enumerate(np.random.default_rng(0).normal(0, 0.01, 70)):
        y = 0.5 * y + experiment.step(seq, [y + noise]).u[0]
    experiment.progress()
    experiment.snapshot()
