"""One hyperplane at a time, found with the Christoffel function of the points."""

from __future__ import annotations

import numpy as np

from excite_solvers.record import Record
from excite_solvers.registry import batch_method
from excite_solvers.results.switched import SwitchedResult
from excite_solvers.schema import Floats, Ints
from excite_solvers.switched.identify import Problem, SwitchedParams
from excite_solvers.switched.points import EXACT, distances, fit_groups
from excite_solvers.switched.veronese import Veronese, monomial_limit

_SEEDS = 10
_CONCENTRATIONS = 15


@batch_method("christoffel", params=SwitchedParams, limit=monomial_limit)
def christoffel(record: Record, params: SwitchedParams) -> SwitchedResult:
    """Switched ARX model, one mode at a time: for any rate of switching, and more noise than gpca takes.

    With the moment matrix ``M`` of degree ``k``, the number of modes left, ``Q(x) = v(x)' M^-1 v(x)`` is
    small where points are dense, and ``P(x) = v(x)' M^-1 v(x0) / Q(x0)`` is large on the hyperplane of
    ``x0``. Fit the points with ``P^2 >= 4 / Q(x0)``, remove all that lie on that hyperplane, and repeat.
    This is a repaired form of Algorithm 3 in [1]_. Takes ``y`` (samples, 1) and ``u`` (samples, inputs).

    Before the refit it misleads when one mode holds nearly all of the points.

    References
    ----------
    .. [1] Sznaier, Control Oriented Learning in the Era of Big Data, sec. III-A, after Ozbay et al.
    """
    problem = Problem(record, params, monomial_limit)
    points = problem.points
    r, whitener, normals = points.r, points.whitener(), []
    for left in range(problem.count, 1, -1):
        x = r @ whitener
        x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), EXACT)
        kernel = Kernel(x, left)
        # The origin lies on every hyperplane, so it can seed none.
        ranked_points = np.argsort(np.where(kernel.q > 0, kernel.q, np.inf))
        seeds = ranked_points[np.linspace(0, np.count_nonzero(kernel.q) // 2, _SEEDS).astype(np.int64)]
        near = kernel.peaks(seeds) ** 2 >= 4 / kernel.q[seeds]
        normal, gaps = _concentrate(
            r, fit_groups([r[rows] for rows in near.T], points.noisy), points.noisy, left
        )
        normals.append(normal)
        share = _share(r, left)
        ranked = np.sort(gaps)
        # However wide the hyperplane's band, the modes to come need points.
        r = r[gaps >= min(5 * ranked[share] + EXACT, ranked[-(left - 1) * points.dimension :][0])]
    normals.append(fit_groups([r], points.noisy)[0])
    return problem.finish(points.nearest(np.array(normals)))


class Kernel:
    """The reproducing kernel of the polynomials of one degree, under the distribution of the points ``x``."""

    def __init__(self, x: Floats, degree: int) -> None:
        self.x, self.veronese = x, Veronese(x.shape[1], degree)
        _, singular, directions = np.linalg.svd(self.veronese.root(x))
        self.orthonormal = directions.T / np.sqrt(singular**2 + 1e-9 * np.sum(singular**2))
        self.q = np.concatenate(
            [np.sum((v @ self.orthonormal) ** 2, axis=1) for v in self.veronese.blocks(x)]
        )

    def peaks(self, seeds: Ints) -> Floats:
        """At each point, the polynomials of least mean square that are 1 at the seeds, (points, seeds)."""
        coefficients = self.orthonormal @ (self.veronese(self.x[seeds]) @ self.orthonormal).T / self.q[seeds]
        return np.vstack([v @ coefficients for v in self.veronese.blocks(self.x)])


def _share(r: Floats, left: int) -> int:
    """Half the points that a mode would have if all were equal."""
    return min(max(len(r) // (2 * left), r.shape[1]), len(r) - 1)


def _concentrate(r: Floats, normals: Floats, noisy: int, left: int) -> tuple[Floats, Floats]:
    """Fit each normal again and again to its nearest points. Returns the tightest, and the gaps to it."""
    lengths, strata = np.maximum(np.linalg.norm(r, axis=1), EXACT), _strata(r[:, noisy:], left)

    def nearest(gaps: Floats) -> Ints:
        shares = [(rows, max(_share(r, left) * len(rows) // len(r), 1)) for rows in strata]
        return np.hstack(
            [rows[np.argpartition(gaps[:, rows], share - 1)[:, :share]] for rows, share in shares]
        )

    for _ in range(_CONCENTRATIONS):
        normals = fit_groups([r[rows] for rows in nearest(distances(r, normals, noisy).T / lengths)], noisy)
    gaps = distances(r, normals, noisy).T / lengths
    best = np.take_along_axis(gaps, nearest(gaps), axis=1).max(axis=1).argmin()
    return normals[best], gaps[best]


def _strata(inputs: Floats, left: int) -> list[Ints]:
    """The points of each pattern of inputs, if there are few. Those of one pattern leave ``b`` open."""
    codes = np.unique(inputs, axis=0, return_inverse=True)[1].ravel()
    if codes.max() >= min(16, len(inputs) // (4 * left)):
        return [np.arange(len(inputs))]
    return [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
