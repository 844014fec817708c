"""The plants that a record leaves possible: an ellipsoid for each row of ``[A B]``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import fdtri

from excite_solvers.control.params import ControlParams, per_state
from excite_solvers.control.polytope import Polytope, least_peak
from excite_solvers.control.transitions import Transitions
from excite_solvers.errors import InvalidInputError
from excite_solvers.schema import Floats


class NoiseBoundError(InvalidInputError):
    """No linear plant explains the record within the stated noise bound."""

    code = "noise_bound_refuted"


@dataclass(frozen=True)
class PlantSet:
    """All ``[A B] = theta + left @ delta @ right`` in which no row of ``delta`` is longer than 1."""

    theta: Floats  # (n, n + m)
    left: Floats  # (n, n)
    right: Floats  # (n + m, n + m)

    @classmethod
    def around(cls, data: Transitions, radii: Floats) -> Self:
        return cls(data.theta, np.diag(radii), data.whitener)

    def in_coordinates(self, basis: Floats) -> tuple[Self, Floats]:
        """The same plants for ``x = basis @ x'`` and ``u = scale * u'``, and that ``scale``.

        The scale, and the split of the uncertainty between ``left`` and ``right``, suit a solver.
        """
        n = len(basis)
        theta, left = np.linalg.solve(basis, self.theta), np.linalg.solve(basis, self.left)
        size = np.linalg.norm(left, 2)
        both = np.vstack([theta, size * self.right])
        scale = 1 / np.linalg.norm(both[:, n:], axis=0)
        both = np.hstack([both[:, :n] @ basis, both[:, n:] * scale])
        return replace(self, theta=both[:n], left=left / size, right=both[n:]), scale


def equation_bound(data: Transitions, params: ControlParams) -> Floats | None:
    """What ``noise_bound`` implies for each entry of ``x+ - A x - B u - c``, with ``x`` as recorded.

    None without a bound, or if the sensor noise may be as large as the signal. Raises ``NoiseBoundError``.
    """
    if params.noise_bound is None:
        return None
    stated = per_state("noise_bound", params.noise_bound, data.n)
    bound = stated + data.rounding
    if params.noise_source != "process":
        # Sensor noise v adds v+ - A v. The true A differs from the estimate by at most a multiple of the
        # very bound that is sought, which gives bound <= known + share * bound.
        share = np.sqrt(data.count) * np.linalg.norm(data.whitener[:, : data.n], axis=0) @ stated
        if share >= 1:
            return None
        bound = (bound + np.abs(data.A) @ stated + stated * (params.noise_source == "both")) / (1 - share)
    _refute(data, params, bound)
    return bound


def consistent_plants(data: Transitions, bound: Floats, *, peak: bool) -> PlantSet:
    """A set that holds every plant whose equation errors keep within ``bound``, at their peak or in rms.

    The errors' energy gives each row an ellipsoid that does not shrink as the record grows. A peak bound
    also gives it a polytope that does, and the ellipsoid need only reach the corners of a box around that.
    """
    spare = data.count * bound**2 - np.sum(data.residuals**2, axis=0)
    radii = np.sqrt(np.maximum(spare, 0) + data.count * data.rounding**2)
    if peak:
        axes = np.eye(data.n + data.m, data.basis.shape[1])
        for state, limit in enumerate(bound):
            polytope = Polytope(data.basis, data.residuals[:, state], limit, most_samples=20_000)
            corner = polytope.support(np.vstack([axes, -axes]))[0].reshape(2, -1).max(axis=0)
            reach = np.sqrt(data.count) * (np.linalg.norm(corner) + data.rounding[state])
            radii[state] = min(radii[state], reach)
    return PlantSet.around(data, radii)


def likely_plants(data: Transitions, confidence: float) -> PlantSet:
    """The least-squares confidence region under white noise, with the risk shared among the states."""
    size = data.n + data.m
    quantile = size * fdtri(size, max(data.freedom, 1), 1 - (1 - confidence) / data.n)
    return PlantSet.around(data, data.noise_std * np.sqrt(quantile) + data.rounding * np.sqrt(data.count))


def nearby_plants(data: Transitions) -> PlantSet:
    """About three standard errors in any one direction: the least that any offered gain withstands."""
    return PlantSet.around(data, data.noise_std * 3 / np.sqrt(data.n) + data.rounding * np.sqrt(data.count))


def _refute(data: Transitions, params: ControlParams, bound: Floats) -> None:
    if params.noise_norm == "rms":
        least = np.sqrt(np.mean(data.residuals**2, axis=0))
    elif (np.abs(data.residuals) <= bound).all():
        return
    else:
        least = np.array([least_peak(data.basis, errors) for errors in data.residuals.T])
    state = int(np.argmax(least / bound))
    if least[state] > bound[state] * (1 + 1e-7):
        name, worst = data.record.outputs[state], int(np.argmax(np.abs(data.residuals[:, state])))
        raise NoiseBoundError(
            f"The data refute noise_bound: every linear plant leaves an equation error of at least "
            f"{least[state]:.4g} ({params.noise_norm}) in {name}, and the bound allows {bound[state]:.4g}. "
            f"The error is largest at {data.place(worst)}; if that is a faulty reading, mark it as missing. "
            "Otherwise the noise is larger than stated, the input acts late, or the outputs are not the "
            "whole state of a linear plant.",
            channel=name,
            least_equation_error=least.tolist(),
        )
