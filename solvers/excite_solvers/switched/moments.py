"""The semidefinite relaxation of "every point fits some mode", with one small block for each point."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from pydantic import Field

from excite_solvers import convex
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method, report_progress
from excite_solvers.results.switched import SwitchedResult
from excite_solvers.schema import Floats, Ints
from excite_solvers.switched.bound import meet_bound
from excite_solvers.switched.identify import Problem, SwitchedParams, size_limit
from excite_solvers.switched.points import Modes, leading_one, spread
from excite_solvers.switched.refit import inliers

RANK_ONE = 1e-5
MOST_SIDE = 26
_MOST_WORK = 2e6  # Points times the cube of a block's side.
_ROUNDS = 4
_SOLVABLE = 1e-5  # No tighter bound is put to the solver, whose own tolerance is not far below.


class MomentsParams(SwitchedParams):
    points: int = Field(
        default=80,
        ge=10,
        le=2000,
        description="Points in the first relaxation. Those of the others that its answer misses are added.",
    )
    start: Literal["warm", "cold"] = Field(
        default="warm", description="warm aims at a local search's answer. cold suits two modes only."
    )


def _limit(shape: Shape, params: MomentsParams) -> str | None:
    modes, dimension = params.size(shape)
    side = modes * dimension
    if side > MOST_SIDE:
        return (
            f"{modes} modes of this order need blocks of side {side}, past the limit of {MOST_SIDE}. "
            "Use christoffel or spectral, or a smaller model."
        )
    if min(params.points, shape.samples) > (most := int(_MOST_WORK / side**3)):
        return f"With blocks of side {side}, points can be at most {most}. Lower it."
    return size_limit(shape, params)


@batch_method("moments", params=MomentsParams, limit=_limit)
def moments(record: Record, params: MomentsParams) -> SwitchedResult:
    """Switched ARX model within a noise bound at every sample, by a semidefinite relaxation.

    Seeks normals ``b_i`` and indicators ``s_ij`` with ``|s_ij b_i' r_j| <= noise_bound s_ij``. Their
    products become moments, with one semidefinite block for each point, and a reweighted trace drives
    the block that all share to rank one. This is a repaired form of [1]_. The programme holds a working
    set of points, which grows until the answer fits all. Takes ``y`` (samples, 1) and ``u``
    (samples, inputs).

    Before the refit the answer is merely feasible, and may lie at the edge of the bound. Failing to
    find one does not prove that there is none.

    References
    ----------
    .. [1] Sznaier, Control Oriented Learning in the Era of Big Data, sec. III-C and the appendix.
    """
    problem = Problem(record, params, _limit)
    points, bound = problem.points, problem.bound()
    if problem.count == 1:
        return problem.finish(meet_bound(points, problem.pilot.modes, bound))
    whitener = points.whitener()
    x = points.r @ (whitener / whitener[0, 0])  # For b = T beta / T_11, b' r is beta' x.
    normals, usable = None, np.arange(len(points))
    if params.start == "warm":
        normals, usable = problem.pilot.modes.normals, np.flatnonzero(inliers(points, problem.pilot.modes))
    working = usable[spread(len(usable), params.points)]
    for attempt in range(_ROUNDS):
        pinned = int(np.linalg.norm(x[working], axis=1).argmax())
        start = None
        if normals is not None:
            pinned_first = np.argsort(np.abs(normals @ points.r[working[pinned]]))
            start = leading_one(normals[pinned_first] @ np.linalg.inv(whitener).T)
        relaxation = Relaxation(x[working], max(bound, _SOLVABLE), problem.count, pinned)
        beta, ratio = relaxation.reweight(start)
        normals = leading_one(beta @ whitener.T)
        labels = np.abs(points.r @ normals.T).argmin(axis=1)
        modes = meet_bound(points, Modes(normals, labels), bound)
        errors = np.abs(points.errors(modes))
        missed = np.setdiff1d(usable[errors[usable] > bound], working)
        if not len(missed) or ratio > RANK_ONE:
            break
        working = np.append(working, missed[np.argsort(-errors[missed])[: params.points // 4]])
        report_progress(0.3 + 0.1 * (attempt + 1))
    if ratio > RANK_ONE:
        problem.note("not_rank_one", "The relaxation did not reach rank one. Raise noise_bound or modes.")
    return problem.finish(modes, rank_ratio=ratio)


class Relaxation:
    """The moments of ``(1, beta_1[1:], .., beta_n[1:], s_1j, .., s_(n-1)j)`` for each point ``j``.

    Fixing ``beta_i[0] = 1`` removes the symmetry of signs, and giving point ``pinned`` to the first mode
    that of the order of two modes. The last indicator is one minus the others.
    """

    def __init__(self, x: Floats, bound: float, count: int, pinned: int) -> None:
        import cvxpy as cp

        lengths = np.maximum(np.linalg.norm(x, axis=1), bound)
        x, bounds = x / lengths[:, None], bound / lengths
        self.count, side = count, 1 + count * (x.shape[1] - 1)
        # Where each mode's beta lies in the shared block.
        self.columns = np.column_stack([np.zeros(count, np.int64), np.arange(1, side).reshape(count, -1)])

        # All moments are entries of one vector: zero, the shared block's triangle, each point's own rows.
        shared = np.zeros((side, side), dtype=np.int64)
        shared[np.triu_indices(side)] = 1 + np.arange(side * (side + 1) // 2)
        shared = np.maximum(shared, shared.T)
        free = np.delete(np.arange(len(x)), pinned)
        own = 1 + shared.max() + np.arange(len(free) * (count - 1) * side).reshape(len(free), count - 1, side)
        z = cp.hstack([np.array([0.0, 1.0]), cp.Variable(own.max() - 1)])
        self.shared = z[shared]

        def within_bound(products: cp.Expression, rows: Ints, mode: int) -> list[cp.Constraint]:
            """``products`` holds the moments of ``s (1, beta)`` for these rows and this mode's ``s``."""
            error = cp.sum(cp.multiply(products[:, self.columns[mode]], x[rows]), axis=1)
            allowed = cp.multiply(bounds[rows], products[:, 0])
            return [error <= allowed, -allowed <= error]

        self.constraints = within_bound(z[shared[:1]], np.array([pinned]), 0)
        last = z[np.tile(shared[0], (len(free), 1))]
        for mode in range(count - 1):
            self.constraints += within_bound(z[own[:, mode]], free, mode)
            last = last - z[own[:, mode]]
        self.constraints += within_bound(last, free, count - 1)
        if count == 2:
            # One of the two errors is within the bound, so |e1 e2| <= bound (1 + e1^2 + e2^2) / 2.
            pairs = (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)
            first, cross, second = (
                pairs @ z[shared[np.ix_(self.columns[i], self.columns[k])].ravel()]
                for i, k in ((0, 0), (0, 1), (1, 1))
            )
            allowed = cp.multiply(bounds / 2, 1 + first + second)
            self.constraints += [cross <= allowed, -allowed <= cross]
        # An indicator is its own square, and the product of two is zero.
        self.blocks = [z[np.block([[shared, rows.T], [rows, np.diag(rows[:, 0])]])] for rows in own]
        self.weight = cp.Parameter((side, side))
        self.problem = cp.Problem(
            cp.Minimize(cp.sum(cp.multiply(self.weight, self.shared))),
            self.constraints + [block >> 0 for block in self.blocks],
        )

    def reweight(self, start: Floats | None) -> tuple[Floats, float]:
        """The ``beta`` of each mode, and the ratio of the shared block's two largest eigenvalues."""
        identity = np.eye(self.shared.shape[0])
        weight = identity
        if start is not None:
            aim = np.append(1.0, start[:, 1:])
            weight = identity - np.outer(aim, aim) / (aim @ aim + 0.01)
        for _ in range(15 if start is None else 5):
            self.weight.value = weight / np.linalg.norm(weight, 2)
            convex.solve(self.problem, "The moment relaxation", **self._solver())
            shared = np.asarray(self.shared.value)
            values, vectors = np.linalg.eigh(shared)
            if (ratio := max(float(values[-2] / values[-1]), 0.0)) < RANK_ONE:
                break
            weight = np.linalg.inv(shared + values[-2] * identity)
        return leading_one(vectors[self.columns, -1]), ratio

    def _solver(self) -> dict[str, Any]:
        """Interior points for many small blocks, and otherwise ADMM.

        With fewer blocks than a block has entries, Clarabel eliminates the shared moments first, which
        fills in its whole matrix.
        """
        side = self.blocks[0].shape[0]
        entries = side * (side + 1) // 2
        if side <= 12 and (len(self.blocks) > entries or len(self.blocks) * entries < 1700):
            return {"max_threads": 1}
        return {"solver": "SCS", "eps": 1e-5, "max_iters": 2500}
