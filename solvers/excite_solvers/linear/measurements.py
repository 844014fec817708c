"""Interpolation conditions from a record: its raw samples, or estimates with their error bars."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.spectrum import frequency_grid
from excite_solvers.estimation.system import System
from excite_solvers.linear.conditions import Conditions
from excite_solvers.linear.markov import MarkovParams, Regression
from excite_solvers.linear.stable_spline import fit_stable_spline
from excite_solvers.linear.windows import root
from excite_solvers.record import Record
from excite_solvers.schema import Complexes, Floats, Ints

SIGMAS = 3.0  # The half-width of a band that is not given.
_DRAWS = 32
_NUDGE = 1e-3


def impulse_sizes(record: Record) -> Floats | None:
    """The largest impulse on each input, if every run is one impulse on one input in its first row."""
    if any(np.count_nonzero(run.u[0]) != 1 or run.u[1:].any() for run in record.runs):
        return None
    sizes = np.abs([run.u[0] for run in record.runs]).max(axis=0)
    return sizes if np.all(sizes > 0) else None


def no_conditions(inputs: int, outputs: int) -> Conditions:
    blocks, rows = np.zeros((0, outputs, inputs)), np.zeros((0, outputs))
    return Conditions(
        blocks, np.zeros((0, 0, inputs)), rows, rows, np.zeros(0), blocks.astype(complex), blocks
    )


def raw_conditions(record: Record, lags: int, noise: Floats | None) -> Conditions:
    """The first ``lags`` rows of each run, from rest. Without a ``noise`` bound, one is estimated."""
    m, p, regressors, outputs = len(record.inputs), len(record.outputs), [], []
    for run in record.runs:
        rows = min(lags, int(np.argmax(np.append(np.isnan(run.u).any(axis=1), True))))
        lag = np.subtract.outer(np.arange(rows), np.arange(lags))
        regressors.append(run.u[np.maximum(lag, 0)] * (lag >= 0)[..., None])
        outputs.append(run.y[:rows])
    F, y = np.concatenate(regressors), np.concatenate(outputs)
    unit = np.abs(F).max(axis=(0, 1), initial=0)
    if not (unit.all() and np.nan_to_num(y).any(axis=0).all()):
        raise NotIdentifiableError(
            f"An input or output stays at zero in the first {lags} rows of every run. Start the runs where "
            'the input does, or use time_data="estimated".'
        )
    markov, bands = np.zeros((lags, p, m)), np.zeros(p) if noise is None else noise
    for i, values in enumerate(y.T):
        seen = ~np.isnan(values)
        rows, peak = (F[seen] / unit).reshape(seen.sum(), -1), np.abs(values[seen]).max()
        target = values[seen] / peak
        smooth = fit_stable_spline(rows.T @ rows, rows.T @ target, target @ target, len(target), m)
        if noise is None:
            bands[i] = SIGMAS * np.sqrt(smooth.noise_variance) * peak
        theta = smooth.theta if bands[i] > 1e-5 * peak else np.linalg.lstsq(rows, target)[0].reshape(lags, m)
        markov[:, i] = theta * peak / unit
    empty = no_conditions(m, p)
    return Conditions(
        markov, F, y, np.tile(bands, (len(y), 1)), empty.angles, empty.response, empty.response_noise
    )


def estimated_conditions(data: Data, pilot: System, lags: int, points: int) -> Conditions:
    """Markov parameters and frequency points from a long regression on the whole record.

    The ``pilot`` only says where the resonances are, to look closely there.
    """
    regression = Regression.of(data, MarkovParams(), columns=240)
    (theta, noise), m, p = regression.least_squares(), len(data.inputs), len(data.outputs)
    if regression.survey.narrow_band:  # Least squares is wild outside the band, and would set the gain.
        theta = regression.under_stable_spline()[0]
    shocks = np.random.default_rng(0).normal(size=(len(theta), _DRAWS * p))
    errors = (
        solve_triangular(root(regression.gram), shocks, lower=True, trans="T").reshape(-1, _DRAWS, p) * noise
    )
    # Small draws, scaled back up: on exact data the coefficients are loose but the plant is not.
    members = [theta, *(theta + _NUDGE * error for error in errors.transpose(1, 0, 2))]
    grid = frequency_grid([pilot.poles], data.rows, 128)
    grid = grid[grid >= min(3 / data.rows, 0.1)]  # The record says nothing of lower frequencies.
    markov, late = _with_bands([regression.markov(member, lags) for member in members])
    response, off = _with_bands([regression.response(member, grid) for member in members])
    at = _telling_points(grid, response, off, points)
    # A band wider than the response itself says nothing, and only strains the solver.
    peak = np.abs(np.concatenate([markov, response[at]])).max(axis=0) + 1e-6
    unit = np.eye(lags * m).reshape(lags * m, lags, m)
    y, y_noise = (each.transpose(0, 2, 1).reshape(lags * m, p) for each in (markov, np.minimum(late, peak)))
    return Conditions(markov, unit, y, y_noise, grid[at], response[at], np.minimum(off[at], peak))


def _with_bands(members: list[Any]) -> tuple[Any, Floats]:
    return members[0], SIGMAS / _NUDGE * np.std(np.array(members[1:]) - members[0], axis=0) + 1e-6


def _telling_points(grid: Floats, response: Complexes, bands: Floats, count: int) -> Ints:
    """Points spread evenly along the Nyquist curves, as far as those are known."""
    size, doubt = (np.linalg.norm(each, axis=2) for each in (response, bands))
    known = 1 / (1 + (4 * doubt / (size + 1e-100)) ** 4) + 1e-9
    moves = np.linalg.norm(np.diff(response, axis=0), axis=2) / (
        size[1:] + 0.1 * (known * size).max(axis=0) + 1e-100
    )
    along = np.cumsum(
        np.mean(np.minimum(known[1:], known[:-1]) * (moves + 0.2 * np.diff(grid)[:, None]), axis=1)
    )
    return np.unique(np.searchsorted(along, (np.arange(count) + 0.5) / count * along[-1])) + 1
