"""Interpolation conditions on a plant, and the central interpolant that meets them: the survey's SDP (5)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import least_squares

from excite_solvers.convex import InfeasibleError, solve
from excite_solvers.estimation.spectrum import Spectrum
from excite_solvers.estimation.system import System
from excite_solvers.linear.pick import PickBasis, is_real_point
from excite_solvers.linear.realisation import balanced_truncations, markov_parameters
from excite_solvers.schema import Complexes, Floats

_EXACT = 1e-7  # Of an output's peak: a narrower band than this is below the solver's tolerance.
_HIGHEST_REFINED = 10


@dataclass(frozen=True)
class Interpolated:
    system: System
    rho: float
    gain: Floats  # (outputs, inputs)
    least_gain: Floats


@dataclass(frozen=True)
class Conditions:
    """``|regressors @ h - y| <= y_noise`` and ``|G(exp(1j angles)) - response| <= response_noise``."""

    markov: Floats  # A first guess of h: (lags, outputs, inputs), from lag 0.
    regressors: Floats  # (rows, lags, inputs)
    y: Floats  # (rows, outputs); NaN sets no condition.
    y_noise: Floats
    angles: Floats
    response: Complexes  # (angles, outputs, inputs)
    response_noise: Floats

    def interpolate(self, rho: float | None, gain: Floats | None, margin: float = 1e-4) -> Interpolated:
        """The central interpolant, entry by entry, for a prior ``gain`` or else twice the least one.

        At the least gain itself the interpolant is all-pass on its circle, and a poor model. A ``rho``
        that is not given stays ``margin`` inside the unit circle.
        """
        basis = PickBasis(rho or self._likely_rho(margin), len(self.markov), self.angles)
        guess, (_, p, m) = self._coordinates(basis), self.markov.shape
        least, used, entries = np.zeros((p, m)), np.zeros((p, m)), []
        for i in range(p):
            least[i], used[i], v = self._solve_row(basis, guess[:, i], i, None if gain is None else gain[i])
            entries += [
                (i, j, basis.central_interpolant(v[:, j], used[i, j])) for j in np.flatnonzero(used[i])
            ]
        A = block_diag(np.empty((0, 0)), *(entry[0] for _, _, entry in entries))
        system, at = System.of(A, np.zeros((len(A), m)), np.zeros((p, len(A)))), 0
        for i, j, (_, b, c, d) in entries:
            states, at = slice(at, at + len(b)), at + len(b)
            system.B[states, j], system.C[i, states], system.D[i, j] = b[:, 0], c[0], d[0, 0]
        return Interpolated(system, basis.rho, used, least)

    def simplest(self, central: System, order: int | None, radius: float) -> System:
        """The smallest reduction of the interpolant that about meets the conditions, or that of ``order``."""
        scale = self._scale
        balanced = central.A, central.B / scale.max(axis=0), central.C / self._peak[:, None], central.D
        of_order, values = balanced_truncations(*balanced)
        for states in [order] if order else range(1, max(len(values), 1) + 1):
            system = of_order(states)
            system.B[:], system.C[:] = system.B * scale.max(axis=0), system.C * self._peak[:, None]
            if states <= _HIGHEST_REFINED and (closer := self._closer(system)).radius <= radius:
                system = closer
            if np.abs(self._misses(system)).max(initial=0) <= 1.5:
                break
        return system

    @cached_property
    def _peak(self) -> Floats:
        """The size of each output's response."""
        return np.abs(np.concatenate([self.markov, self.response])).max(axis=(0, 2)) + 1e-100

    @cached_property
    def _scale(self) -> Floats:
        """The size of each entry, as a share of its output's."""
        sizes = np.abs(np.concatenate([self.markov, self.response])).max(axis=0)
        return np.maximum(sizes / self._peak[:, None], 1e-9)

    @cached_property
    def _y_peak(self) -> Floats:
        return np.abs(np.nan_to_num(self.y)).max(axis=0, initial=1e-100)

    def _misses(self, system: System) -> Floats:
        """How far a model is from each condition, in widths of its band."""
        y = np.einsum("rkm,kpm->rp", self.regressors, markov_parameters(system, len(self.markov) + 1)[:-1])
        late = np.nan_to_num(y - self.y) / (self.y_noise + 1e-4 * self._y_peak)
        off = (
            Spectrum(system, np.zeros(system.inputs, dtype=np.int64), self.angles).response - self.response
        ) / (self.response_noise + 1e-4 * self._peak[:, None] * self._scale.max(axis=0))
        return np.concatenate([late.ravel(), off.real.ravel(), off.imag.ravel()])

    def _closer(self, system: System) -> System:
        n, size = system.order, system.theta[:, : system.constant].shape
        units = np.outer(np.append(np.ones(n), self._peak), np.append(np.ones(n), self._scale.max(axis=0)))

        def unpacked(values: Floats) -> System:
            moved = system.copy()
            moved.theta[:, : system.constant] = values.reshape(size) * units
            return moved

        start = (system.theta[:, : system.constant] / units).ravel()
        found = least_squares(lambda x: np.tanh(1e-9 * self._misses(unpacked(x))) * 1e9, start, max_nfev=40)
        return unpacked(found.x)

    def _coordinates(self, basis: PickBasis) -> Floats:
        """Of the first guess: (size, outputs, inputs)."""
        paired = ~is_real_point(self.angles)
        matrix = np.vstack([basis.markov, basis.response.real, basis.response.imag[paired]])
        values = np.concatenate([self.markov, self.response.real, self.response.imag[paired]])
        return np.linalg.solve(matrix, values.reshape(len(values), -1)).reshape(values.shape)

    def _likely_rho(self, margin: float) -> float:
        """The radius with the least ``K / (1 - rho)``: midway from the slowest pole to the unit circle."""

        def tail(rho: float) -> float:
            basis = PickBasis(rho, len(self.markov), self.angles)
            try:
                v = self._coordinates(basis) / (self._peak[:, None] * self._scale.max(axis=0))
            except np.linalg.LinAlgError:
                return np.inf
            return max(basis.gain(entry) for entry in v.reshape(len(v), -1).T) / (1 - rho)

        return float(min(1 - np.geomspace(0.4, margin, 20), key=tail))

    def _solve_row(
        self, basis: PickBasis, guess: Floats, i: int, prior: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """The least gains of output ``i``, the gains used, and the coordinates, (size, inputs)."""
        import cvxpy as cp

        def gains(v: Floats) -> Floats:
            return np.array([basis.gain(entry) for entry in v.T])

        m, seen, unit = guess.shape[1], ~np.isnan(self.y[:, i]), self._peak[i] * self._scale[i]
        x, bound = cp.Variable(guess.shape), cp.Variable(m)
        misses: list[tuple[Any, Floats]] = []
        if seen.any():
            rows = self.regressors[seen].transpose(2, 0, 1) @ basis.markov
            y = sum(rows[j] @ x[:, j] * unit[j] for j in range(m))
            misses.append(((y - self.y[seen, i]) / self._y_peak[i], self.y_noise[seen, i] / self._y_peak[i]))
        if len(self.angles):
            misses.append((basis.response @ x - self.response[:, i] / unit, self.response_noise[:, i] / unit))
        widths = [np.clip(band, 1e-4, 1) for _, band in misses]
        within = [
            cp.abs(miss / width) <= np.maximum(band, _EXACT) / width
            for (miss, band), width in zip(misses, widths, strict=True)
        ]
        x.value = guess / unit
        exact = all(band.max() <= _EXACT and np.abs(miss.value).max() <= _EXACT for miss, band in misses)
        determined = np.linalg.matrix_rank(self.regressors[seen].reshape(seen.sum(), -1)) if seen.any() else 0
        fits = all(np.all(constraint.violation() <= _EXACT) for constraint in within)
        if not (exact and determined == len(self.markov) * m):
            limits = [each for j in range(m) for each in basis.bounded(x[:, j], bound[j])]
            if prior is not None and m > 1:
                limits.append(bound <= prior / unit)
            try:
                solve(cp.Problem(cp.Minimize(cp.sum(bound)), within + limits), "The interpolation problem")
            except InfeasibleError:
                raise InfeasibleError(
                    "No plant of this class meets the data within the noise bounds. Raise them, or gain."
                ) from None
        v = x.value * unit
        least = gains(v)
        if prior is not None and np.any(least > prior * (1 + 1e-6)):
            raise InfeasibleError(
                f"The data refute the priors: with rho {basis.rho:.4g} and these noise bounds they need a "
                f"gain of {least.max():.6g}. Raise gain, rho or the noise bounds."
            )
        gain = np.where(least > 1e-6 * unit, 2 * least, 0) if prior is None else np.maximum(prior, least)
        # The least gain pushes every value to the edge of its band. With room to spare, come back.
        inner = least + 0.9 * np.maximum(gain - least, 0)
        if fits and np.all((gains(guess) <= inner) | (gain == 0)):
            return least, gain, guess
        if np.all(gain > 1.01 * least):
            distance = sum(
                cp.sum_squares(miss / width) for (miss, _), width in zip(misses, widths, strict=True)
            )
            limits = [each for j in range(m) for each in basis.bounded(x[:, j], inner[j] / unit[j])]
            solve(cp.Problem(cp.Minimize(distance), within + limits), "The interpolation problem")
            v = x.value * unit
        return least, np.where(gain > 0, np.maximum(gain, gains(v)), 0), v
