"""A fit together with its uncertainty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from excite_solvers.estimation.dense import inverse_root
from excite_solvers.estimation.diagnostics import ErrorModel
from excite_solvers.estimation.likelihood import Fit, Prior, linearise
from excite_solvers.estimation.structure import Candidate
from excite_solvers.estimation.system import Chart
from excite_solvers.schema import Floats

MOST_DRAWS = 96


@dataclass(frozen=True)
class Estimate:
    """``draws`` are changes of ``[[A, B], [C, D]]`` whose outer products sum to its covariance."""

    fit: Fit
    chart: Chart
    draws: Floats  # (draws, states + outputs, states + inputs)
    std: Floats  # Of each entry of [A, B].
    rivals: Sequence[Candidate] = ()
    prior: Prior | None = None  # Rows that are gone but count, for a fit by likelihood.
    moments: Floats | None = None  # The same, for a fit by regression.
    measures_state: bool = False
    regressed: bool = False
    plain: bool = False  # Clean sensors: least squares on the state sufficed.
    changed: bool = False  # The rows that are gone were dropped, because these rows contradict them.
    recalled_errors: ErrorModel | None = None

    @cached_property
    def errors(self) -> ErrorModel:
        """Over these rows and those that are gone."""
        if (gone := self.recalled_errors) is None:
            return ErrorModel.of(self.fit, self.measures_state)
        errors = ErrorModel.over(self.fit, gone.banks)
        return replace(errors, gram=errors.gram + gone.gram)

    @property
    def spare(self) -> float:
        """The values that are left to estimate the noise from."""
        return float(self.fit.data.counts.sum() - self.chart.size)


def noise_correction(fit: Fit, parameters: int) -> float:
    """The factor by which fitting has made the errors smaller than the noise."""
    values = fit.data.counts.sum()
    return float(np.sqrt(values / max(values - parameters, 0.02 * values)))


def sketch(size: int, draws: int = MOST_DRAWS) -> Floats:
    """``S`` with ``S S' = I``: exactly if ``size`` is within ``draws``, otherwise on average."""
    if size <= draws:
        return np.eye(size)
    return np.random.default_rng(0).choice([-1.0, 1.0], (size, draws)) / np.sqrt(draws)


def from_likelihood(
    fit: Fit, chart: Chart, prior: Prior | None = None, information: Floats | None = None
) -> Estimate:
    """The covariance is the inverse of the information, or a sandwich of it when rows are weighted."""
    n, constant, data = fit.system.order, fit.system.constant, fit.data
    recalled = prior.information if prior else 0
    root = inverse_root((linearise(fit, chart)[0] if information is None else information) + recalled)
    if data.weight[0] < 1:
        squared = linearise(replace(fit, data=replace(data, weight=data.weight**2)), chart)[0]
        values, vectors = np.linalg.eigh(root.T @ (squared + data.weight[0] * recalled) @ root)
        root = root @ (vectors * np.sqrt(np.clip(values, 0.25, 1)))
    dynamic = chart.columns < constant
    root = noise_correction(fit, chart.size) * root[dynamic]
    directions, placed = chart.directions[:, dynamic], np.eye(constant)[chart.columns[dynamic]]
    std = np.sqrt((directions[:n] ** 2 * np.sum(root**2, axis=1)) @ placed)
    root = (
        np.asarray(np.linalg.qr(root.T, mode="r")).T if len(root) <= MOST_DRAWS else root @ sketch(chart.size)
    )
    return Estimate(fit, chart, (directions * root.T[:, None]) @ placed, std, prior=prior)
