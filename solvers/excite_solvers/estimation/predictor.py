"""What the planner needs of a fit: how its predictions, and its criteria, depend on its parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from excite_solvers.estimation.data import Scaling
from excite_solvers.estimation.dense import whitening
from excite_solvers.estimation.kernels import advance
from excite_solvers.estimation.likelihood import steady_gains
from excite_solvers.estimation.spectrum import Spectrum, energy
from excite_solvers.estimation.system import Chart, System
from excite_solvers.schema import Complexes, Floats, Ints


@dataclass(frozen=True)
class Predictor:
    """The one-step predictor, with a minimal set of parameters for the dynamics and the noise model."""

    system: System
    chart: Chart
    covariance: Floats  # Of the innovations, scaled.
    scaling: Scaling
    delay: Ints
    plain: bool
    grid: Floats
    weights: Floats  # That integrate over the band.
    # What the input leaves unexplored, over the fitted model's own error, in variance. Above 1, it is a
    # broader input that improves the stated accuracy.
    unexplored: float

    @property
    def poles(self) -> Complexes:
        """Of ``A - K C``."""
        return np.zeros(self.system.order, dtype=complex) if self.plain else self.system.predictor_poles

    @property
    def noise(self) -> Floats:
        """The innovations' standard deviations, in the user's units."""
        return np.sqrt(np.diag(self.covariance)) * self.scaling.y_scale

    @property
    def parameters(self) -> int:
        return self.chart.size

    def sensitivity(self, u: Floats, y: Floats) -> Floats:
        """The Jacobian of the whitened prediction, (rows, outputs, parameters), from a zero state.

        ``u`` and ``y`` are deviations in the user's units; ``u`` is as applied, before its dead time.
        """
        system, rows, n, p = self.system, len(y), self.system.order, self.system.outputs
        y, late = np.ascontiguousarray(y / self.scaling.y_scale), np.zeros((rows, system.inputs))
        for j, ticks in enumerate(self.delay):
            late[ticks:, j] = u[: max(rows - ticks, 0), j] / self.scaling.u_scale[j]
        if self.plain:
            before = np.vstack([np.zeros(system.constant), np.hstack([y, late])[:-1]])
            return before[:, None, self.chart.columns] * (
                whitening(self.covariance) @ self.chart.directions[:n]
            )
        theta, jacobian = system.theta.copy(), np.zeros((rows * p, self.parameters))
        theta[:, system.constant] = 0
        state = (np.zeros(n), np.zeros((n, self.parameters)), np.zeros((n, n)))
        noise = (
            np.ascontiguousarray(self.covariance),
            np.ascontiguousarray(steady_gains(system, self.covariance)),
        )
        advance(
            theta, *noise, late, y, np.ones(rows), *self.chart, *state, np.zeros((rows, n + 3 * p)), jacobian
        )
        return jacobian.reshape(rows, p, self.parameters)

    def weight(self, criterion: Literal["response", "A"]) -> Floats:
        """``H`` such that an error ``d`` of the parameters costs ``d' H d`` by this criterion.

        "response" is the squared relative H2 error over the band, summed over the outputs. "A" is the
        squared error of the entries of A and B, in the user's units.
        """
        n, constant, scaling = self.system.order, self.system.constant, self.scaling
        dynamic = self.chart.columns < constant
        columns, directions = np.where(dynamic, self.chart.columns, 0), self.chart.directions * dynamic
        if criterion == "A":
            scale = np.concatenate([scaling.y_scale, scaling.u_scale])[columns]
            return np.diag((scaling.y_scale @ directions[:n] / scale) ** 2)
        seen, driven = self._response_factors()
        hessian = np.zeros((self.parameters, self.parameters))
        for column in np.unique(columns[dynamic]):
            chosen = np.flatnonzero(columns == column)
            # The weight of a pair of entries factors, at each frequency, into a row part and a column part.
            pairs = np.einsum("fab,fc->cab", seen, driven[:, column], optimize=True).real
            hessian[chosen] = directions[:, chosen].T @ np.einsum("kab,bk->ak", pairs[columns], directions)
        return (hessian + hessian.T) / 2

    def regressor_weight(self) -> Floats:
        """For a measured state: ``L`` over ``[x, u]`` in the user's units.

        ``tr(L M^-1)`` is the expected "response" cost of least squares with the information ``M``.
        """
        n, scale = self.system.order, np.concatenate([self.scaling.y_scale, self.scaling.u_scale])
        seen, driven = self._response_factors()
        noise = np.einsum("fab,ab->f", seen[:, :n, :n], self.covariance).real
        return np.asarray(np.tensordot(noise, driven.real, 1) * np.outer(scale, scale))

    def _response_factors(self) -> tuple[Complexes, Complexes]:
        spectrum = Spectrum(self.system, self.delay, self.grid)
        share = self.weights[:, None] / (energy(spectrum.response, self.weights) + 1e-100)
        left = spectrum.left * np.sqrt(share)[:, :, None]
        return left.conj().mT @ left, spectrum.right.conj() @ spectrum.right.mT
