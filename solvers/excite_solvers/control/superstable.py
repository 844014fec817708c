"""The superstabilising linear program, solved by cutting planes."""

from __future__ import annotations

from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from excite_solvers.control.algebra import (
    spectral_radius,
)
from excite_solvers.control.certificate import LARGEST_RATE, Certificate
from excite_solvers.control.evidence import Evidence
from excite_solvers.control.params import ControlParams, PerChannel, per_state, size_limit
from excite_solvers.control.polytope import LinearProgram, Polytope
from excite_solvers.control.transitions import Transitions
from excite_solvers.errors import InvalidInputError
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method, report_progress
from excite_solvers.results import Finding
from excite_solvers.results.control import ControllerResult
from excite_solvers.schema import Floats

MOST_EXACT_STATES = 8
AUTO_EXACT_STATES = 5
MOST_ROUNDS = 60
TOLERANCE = 1e-5


class SuperstableParams(ControlParams):
    noise_norm: Literal["peak"] = Field(default="peak", description="noise_bound holds at every tick.")
    weights: PerChannel = Field(
        default=None,
        description="The size v of each state in the norm max |x_i| / v_i; 1 means the record's own units. "
        "By default the best sizes are found along with the gain.",
    )
    form: Literal["auto", "exact", "entrywise"] = Field(
        default="auto",
        description="exact bounds each row sum; entrywise bounds each entry, which is cheaper and more "
        f"cautious. auto is exact up to {AUTO_EXACT_STATES} states.",
    )


def _limit(shape: Shape, params: SuperstableParams) -> str | None:
    if params.form == "exact" and shape.outputs > MOST_EXACT_STATES:
        return f"The exact form takes at most {MOST_EXACT_STATES} states. Use the entrywise form."
    if shape.samples * shape.outputs**2 > 20_000_000:
        return "superstable takes at most 20,000,000 for samples times states squared. Use s_lemma."
    return size_limit("superstable", states=12, inputs=12)(shape, params)


@batch_method("superstable", params=SuperstableParams, limit=_limit)
def superstable(record: Record, params: SuperstableParams) -> ControllerResult:
    """A gain under which the largest state shrinks at every tick, for every plant within a noise bound.

    The outputs, (samples, n), are the state of ``x+ = A x + B u + c + w``, with ``|w_i| <= noise_bound_i``.
    That confines each row of ``[A B]`` to a polytope. The linear program finds ``K``, (m, n), and weights
    ``v`` with the least ``lambda`` in ``|A + B K| v <= lambda v`` over all of them.

    Superstability is far stricter than stability: a double integrator never has it. So ``lambda >= 1`` means
    "no certificate", not "cannot be stabilised".

    References
    ----------
    A reconstruction from the outline in Sznaier, "Control Oriented Learning in the Era of Big Data",
    section II-G (its reference 28).
    """
    evidence = Evidence(record, params)
    data, bound = evidence.data, evidence.bound
    weights = None if params.weights is None else per_state("weights", params.weights, data.n)
    if weights is not None and not weights.all():
        raise InvalidInputError("weights must be positive.")
    if bound is None:
        bound = (
            np.abs(data.residuals).max(axis=0) * np.sqrt(data.count / max(data.freedom, 1)) + data.rounding
        )
    exact = params.form == "exact" or (params.form == "auto" and data.n <= AUTO_EXACT_STATES)

    best = _Search(data, bound, weights, exact).run()
    if best.rate < LARGEST_RATE:
        certificate = None if evidence.bound is None else Certificate(best.rate, weights=best.weights)
        return evidence.result(best.K, certificate, objective=best.rate)
    message = (
        f"The least lambda is {best.rate:.4g}, and a certificate needs it below 1. Many plants that can be "
        "stabilised cannot be made superstable; try s_lemma."
    )
    K = best.K if spectral_radius(data.closed_loop(best.K)) < 1 else None
    return evidence.result(K, None, (Finding(code="not_superstable", message=message),), objective=best.rate)


class _Design(NamedTuple):
    rate: float  # Proved from the multipliers of the polytopes, not taken from a solver.
    K: Floats
    weights: Floats


class _Search:
    """Alternate between the best design for the plants met so far and the worst plants for that design.

    The master program has the variables ``V = [diag(v); K diag(v)]``, a bound for each row and group of
    columns of ``|[A B] V|``, and a slack. As ``lambda v`` is a product, each round asks for the largest
    improvement on the best ``lambda`` so far (Dinkelbach's iteration).
    """

    def __init__(self, data: Transitions, bound: Floats, weights: Floats | None, exact: bool) -> None:
        n, m = self.n, self.m = data.n, data.m
        self.states = np.sqrt(np.diag(data.reach)) if weights is None else weights
        self.polytopes = [
            Polytope(data.basis, errors / size, limit / size)
            for errors, limit, size in zip(data.residuals.T, bound, self.states, strict=True)
        ]

        # Row i of [A B] is theta[i] + z @ doubt, for z in its polytope.
        theta, widest = data.theta / self.states[:, None], np.max(bound / self.states)
        doubt = np.sqrt(data.count) * np.vstack([data.whitener, np.zeros((int(data.offset), n + m))])
        self.inputs = 1 / np.linalg.norm(np.vstack([theta, widest * doubt])[:, n:], axis=0)
        scale = np.append(self.states, self.inputs)
        self.theta, self.doubt = theta * scale, doubt * scale

        # (groups, patterns, n): the sum over a group of columns is the largest of its signed sums.
        signs = np.array(list(product([1.0, -1.0], repeat=n if exact else 1)))
        self.signs = signs[None] if exact else np.eye(n)[:, None] * signs
        self.first_bound = n + m * n
        self.width = self.first_bound + n * len(self.signs) + 1
        low, high = np.full(self.width, -np.inf), np.full(self.width, np.inf)
        low[:n], high[:n] = (1e-3, n) if weights is None else (1, 1)
        low[n : self.first_bound], high[n : self.first_bound] = -1e4, 1e4
        low[self.first_bound : -1] = 0
        self.master = LinearProgram(low, high)
        sums = np.zeros((n + 1, self.width))
        sums[:n, self.first_bound : -1] = np.kron(np.eye(n), np.ones(len(self.signs)))
        sums[n, :n] = 1
        self.master.add_rows(sums, np.append(np.full(n, -np.inf), n), np.append(np.zeros(n), n))

    def run(self) -> _Design:
        n = self.n
        point = np.zeros(self.width)
        point[:n], point[self.first_bound : -1] = 1, -np.inf
        best, anchor = self._examine(point), point[:n]
        for done in range(MOST_ROUNDS):
            for row in range(n):
                self.master.set_entry(row, row, -best.rate)
                self.master.set_entry(row, self.width - 1, -anchor[row])
            point = self.master.minimise(np.eye(1, self.width, self.width - 1)[0])
            if point[-1] > -TOLERANCE * max(best.rate, 0.1):
                break
            if (design := self._examine(point)).rate < best.rate:
                best, anchor = design, point[:n]
            report_progress(done / MOST_ROUNDS)
        return best

    def _examine(self, point: Floats) -> _Design:
        """Bound a design's worst row sum, and give the master the plants that it overlooked."""
        n, (groups, patterns, _) = self.n, self.signs.shape
        v, Y = point[:n], point[n : self.first_bound].reshape(self.m, n)
        signs = self.signs.reshape(-1, n)
        probes = signs @ np.vstack([np.diag(v), Y]).T
        believed = point[self.first_bound : -1].reshape(n, groups)
        sums = np.empty(n)
        for row, polytope in enumerate(self.polytopes):
            extra, corners = polytope.support(probes @ self.doubt.T)
            worst = probes @ self.theta[row] + extra
            sums[row] = worst.reshape(groups, patterns).max(axis=1).sum()

            missed = np.flatnonzero(worst > np.repeat(believed[row], patterns) + 1e-9)
            plants = self.theta[row] + corners[missed] @ self.doubt
            cuts = np.zeros((len(missed), self.width))
            cuts[:, :n] = plants[:, :n] * signs[missed]
            cuts[:, n : self.first_bound] = (plants[:, n:, None] * signs[missed, None]).reshape(-1, Y.size)
            cuts[np.arange(len(missed)), self.first_bound + row * groups + missed // patterns] = -1
            self.master.add_rows(cuts, -np.inf, 0)
        weights = v * self.states
        return _Design(float(np.max(sums / v)), self.inputs[:, None] * Y / weights, weights)
