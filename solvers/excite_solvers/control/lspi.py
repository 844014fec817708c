"""Least-squares policy iteration for LQR."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from pydantic import Field
from scipy.linalg import block_diag

from excite_solvers.control.algebra import CHUNK, spectral_radius, triangular_factor
from excite_solvers.control.evidence import Evidence
from excite_solvers.control.params import CostParams, Matrix, size_limit
from excite_solvers.control.riccati import estimate_lqr
from excite_solvers.control.transitions import Transitions
from excite_solvers.errors import InvalidInputError, NotIdentifiableError
from excite_solvers.record import Record
from excite_solvers.registry import batch_method, report_progress
from excite_solvers.results import Finding
from excite_solvers.results.control import ControllerResult
from excite_solvers.schema import Floats


class LspiParams(CostParams):
    initial_gain: Matrix = Field(
        default=None,
        description="A stabilising gain to start from, (inputs, states). By default, the LQR gain of the "
        "least-squares fit.",
    )
    iterations: int = Field(default=50, ge=1, le=1000, description="The most policy improvements to make.")


@batch_method("lspi", params=LspiParams, limit=size_limit("lspi", states=15, inputs=8))
def lspi(record: Record, params: LspiParams) -> ControllerResult:
    """An LQR gain learnt through its value function, by least-squares policy iteration.

    The outputs, (samples, n), are the state. For the present ``K``, (m, n), least-squares temporal
    differences fit a quadratic ``q(x, u) + J = x' Q x + u' R u + q(x+, K x+)``; the next ``K`` minimises
    ``q`` over ``u``. The data are reduced once, so an iteration's cost is free of their number.

    It needs several times the data of LQR on a fitted model, and with too few it can end on a destabilising
    gain. It has no guarantee of its own: ``certified`` comes from a separate proof, given ``noise_bound``.

    References
    ----------
    A reconstruction from the outline in Sznaier, "Control Oriented Learning in the Era of Big Data",
    section II-G (its reference 5).
    """
    evidence = Evidence(record, params)
    data = evidence.data
    Q, R = params.costs(data.spread, data.n)
    learner = Learner(data, Q, R)
    K = estimate_lqr(data, Q, R) if params.initial_gain is None else _initial_gain(params, data)
    findings = []
    if learner.lacking:
        message = (
            f"{learner.lacking} products of states and inputs do not vary on their own, as with an input of "
            "two levels. The least-squares fit stood in for them."
        )
        findings.append(Finding(code="model_assisted", message=message))
    if K is not None:
        K, trouble = _iterate(learner, K, params.iterations)
        findings += [Finding(code="not_converged", message=trouble)] if trouble else []
    return evidence.result(K, evidence.certify(K), tuple(findings), Q=Q, R=R)


def _initial_gain(params: LspiParams, data: Transitions) -> Floats:
    try:
        K = np.array(params.initial_gain, dtype=np.float64, ndmin=2)
    except ValueError:
        K = np.empty(0)
    if K.shape != (data.m, data.n):
        raise InvalidInputError(f"initial_gain must have {data.m} rows of {data.n} numbers.")
    return K


def _iterate(learner: Learner, K: Floats, iterations: int) -> tuple[Floats, str | None]:
    data = learner.data
    units = data.spread[: data.n] / data.spread[data.n :, None]
    for done in range(iterations):
        better = learner.improve(K)
        if better is None or spectral_radius(data.closed_loop(better)) >= 1:
            return K, (
                f"Policy iteration stopped after {done} improvements, at a value function that is not "
                "positive or a gain that looks unstable. K is the gain before that. Record more samples, "
                "check any initial_gain, or use robust_lqr."
            )
        change, K = np.abs((better - K) * units).max(), better
        if change <= 1e-9 * np.abs(K * units).max() + 1e-14:
            return K, None
    return K, f"The gain was still changing after {iterations} iterations."


def _features(rows: Floats) -> Floats:
    """Products of pairs of columns, such that ``_features(v) @ _pack(H) = v' H v``."""
    i, j = np.triu_indices(rows.shape[-1])
    return rows[..., i] * rows[..., j] * np.where(i == j, 1, np.sqrt(2))


def _pack(matrices: Floats) -> Floats:
    i, j = np.triu_indices(matrices.shape[-1])
    return matrices[..., i, j] * np.where(i == j, 1, np.sqrt(2))


def _unpack(packed: Floats, size: int) -> Floats:
    i, j = np.triu_indices(size)
    matrices = np.zeros((*packed.shape[:-1], size, size))
    matrices[..., i, j] = matrices[..., j, i] = packed / np.where(i == j, 1, np.sqrt(2))
    return matrices


class Learner:
    """Policy evaluation on ``z = [x, u, 1]``, with ``x`` and ``u`` measured from the operating point.

    The temporal-difference equations need only the regression of the features of ``[x+, 1]`` on those of
    ``z``: ``expected[k]`` is the quadratic form in ``z`` that predicts the ``k``-th of them.
    """

    def __init__(self, data: Transitions, Q: Floats, R: Floats) -> None:
        self.data, n, size = data, data.n, data.n + data.m + 1
        width = size * (size + 1) // 2
        if data.count < width:
            raise NotIdentifiableError(
                f"lspi needs at least {width} complete transitions here, and the record has {data.count}. "
                "Record more, or use robust_lqr."
            )
        self.scale = np.append(np.sqrt(np.diag(data.reach)), data.spread[n:])
        self.cost = block_diag(Q, R) * np.outer(self.scale, self.scale)
        self.cost = block_diag(self.cost / np.trace(self.cost), 0)

        # The regression runs on whitened rows w = whiten @ z, for its conditioning.
        rest = data.operating_point - data.mean
        white = np.sqrt(data.count) * data.whitener
        whiten = np.block([[white * self.scale, (white @ rest)[:, None]], [np.eye(1, size, size - 1)]])
        drift = data.target_mean + data.theta @ rest - data.operating_point[:n]
        step = np.column_stack([data.theta * self.scale, drift]) / self.scale[:n, None]
        step = np.vstack([step, np.eye(1, size, size - 1)])  # [x+, 1] = step @ z + residual

        factor = triangular_factor(self._rows(rest, whiten, step))
        surprise, _, rank, _ = np.linalg.lstsq(factor[:width, :width], factor[:width, width:], rcond=1e-7)
        self.lacking = width - int(rank)
        pairs = _unpack(np.eye(surprise.shape[1]), n + 1)
        self.expected = _pack(
            step.T @ pairs @ step + whiten.T @ _unpack(np.asarray(surprise.T), size) @ whiten
        )

    def _rows(self, rest: Floats, whiten: Floats, step: Floats) -> Iterator[Floats]:
        """The features, beside what the linear fit misses of the next ones.

        Regressing that remainder changes nothing while the features are independent, and falls back on the
        linear fit where they are not.
        """
        data = self.data
        for start in range(0, data.count, CHUNK):
            part = slice(start, start + CHUNK)
            z = np.pad((data.regressors[part] - rest) / self.scale, ((0, 0), (0, 1)), constant_values=1)
            predicted = z @ step.T
            error = np.pad(data.residuals[part] / self.scale[: data.n], ((0, 0), (0, 1)))
            yield np.hstack([_features(z @ whiten.T), _features(predicted + error) - _features(predicted)])
            report_progress(start / data.count)

    def improve(self, K: Floats) -> Floats | None:
        """The greedy gain for the value of ``K``, or None if that value is not a positive quadratic."""
        n, size = self.data.n, len(self.cost)
        units = self.scale[:n] / self.scale[n:, None]
        loop = np.vstack([np.eye(n), K * units])
        policy = block_diag(loop, 1)
        width = self.expected.shape[1]
        ahead = _pack(policy.T @ _unpack(np.eye(width), size) @ policy) @ self.expected
        equations = np.eye(width) - ahead.T
        equations[:, -1] = np.eye(width)[-1]  # A constant in q cancels; its place goes to the mean cost.
        H = _unpack(np.asarray(np.linalg.solve(equations, _pack(self.cost))), size)[:-1, :-1]
        value = np.linalg.eigvalsh(loop.T @ H @ loop)
        if value[0] < -1e-6 * value[-1] or np.linalg.eigvalsh(H[n:, n:])[0] <= 0:
            return None
        return -np.linalg.solve(H[n:, n:], H[n:, :n]) / units
