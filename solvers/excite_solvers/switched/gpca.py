"""Generalised principal component analysis, with the sensor's noise taken out of the moment matrix."""

from __future__ import annotations

from math import comb, prod
from typing import Literal

import numpy as np
from pydantic import Field

from excite_solvers.record import Record
from excite_solvers.registry import batch_method
from excite_solvers.results.switched import SwitchedResult
from excite_solvers.schema import Floats
from excite_solvers.switched.identify import Problem, SwitchedParams
from excite_solvers.switched.points import Points, distances, fit_groups, leading_one, spread
from excite_solvers.switched.veronese import Veronese, monomial_limit


class GpcaParams(SwitchedParams):
    denoise: Literal["auto", "gaussian", "uniform", "none"] = Field(
        default="auto", description="The sensor noise to take out of the moments. auto keeps the best fit."
    )


@batch_method("gpca", params=GpcaParams, limit=monomial_limit)
def gpca(record: Record, params: GpcaParams) -> SwitchedResult:
    """Switched ARX model by algebra (GPCA): quick, for any rate of switching and low noise.

    Every point ``r`` is a root of ``p(r) = prod_i b_i' r = c' v(r)``, so ``c`` is the null vector of the
    moment matrix ``mean(v v')``, and the gradient of ``p`` at a point is the normal of its mode [1]_.
    Sensor noise adds known terms to the moments; its size is the least that makes the corrected matrix
    singular [2]_ (a reconstruction). Takes ``y`` (samples, 1) and ``u`` (samples, inputs).

    Before the refit it misleads with three or more modes under noise of a few percent, unless the
    record is very long, and whenever ``modes`` or the orders are too high.

    References
    ----------
    .. [1] Sznaier, Control Oriented Learning in the Era of Big Data, sec. III-A, after Vidal et al.
    .. [2] The same, after Hojjatinia, Lagoa and Dabbene.
    """
    problem = Problem(record, params, monomial_limit)
    points = problem.points
    veronese = Veronese(points.dimension, problem.count)
    r = points.r[spread(len(points), 2000)]
    basis = _telling_polynomials(veronese, r, points.noisy)
    polynomials = []
    if params.denoise in ("auto", "none"):
        polynomials.append(basis @ np.linalg.svd(veronese.root(points.r) @ basis)[2][-1])
    if params.denoise != "none":
        moments = NoisyMoments(points, veronese)
        families = ("gaussian", "uniform") if params.denoise == "auto" else (params.denoise,)
        polynomials += [moments.denoise(family, basis)[0] for family in families]
    few_levels = basis.shape[1] < basis.shape[0]
    answers = [
        _choose(_candidates(veronese, each, r, points.noisy, few_levels), r, points.noisy, problem.count)
        for each in polynomials
    ]
    best = min(answers, key=lambda normals: distances(r, normals, points.noisy).min(axis=1).mean())
    return problem.finish(points.nearest(best))


def _telling_polynomials(veronese: Veronese, r: Floats, noisy: int) -> Floats:
    """A basis without the polynomials that vanish for any output, such as ``u^2 - 1`` for a binary input."""
    size = len(veronese.weights)
    scrambled = np.resize(r, (max(len(r), 2 * size), r.shape[1]))
    scrambled[:, :noisy] = np.random.default_rng(0).standard_normal((len(scrambled), noisy))
    _, singular, directions = np.linalg.svd(veronese.root(scrambled))
    return np.asarray(directions[singular > 1e-10 * singular[0]].T)


class NoisyMoments:
    """The moment matrix of the points, as it would be without white noise on the output."""

    def __init__(self, points: Points, veronese: Veronese) -> None:
        degree = veronese.factors.shape[1]
        # The correction needs the moments of lower degree too, which a column of ones brings along.
        r = points.r if points.offset else np.column_stack([points.r, np.ones(len(points))])
        full = Veronese(r.shape[1], degree)
        raw = sum(block.T @ block for block in full.blocks(r)) / np.outer(full.weights, full.weights)
        sums = full.exponents[:, None, :-1].astype(np.int8) + full.exponents[:, :-1].astype(np.int8)
        exponents, first, where = np.unique(
            sums.reshape(-1, sums.shape[2]), axis=0, return_index=True, return_inverse=True
        )
        own = np.flatnonzero(full.exponents[:, points.dimension :].sum(axis=1) == 0)
        self.degree = degree
        self.raw = raw.ravel()[first] / len(r)
        self.where = where.reshape(raw.shape)[np.ix_(own, own)]
        self.weights = np.outer(veronese.weights, veronese.weights)
        self.powers = exponents[:, : points.noisy].T.astype(np.int64)
        index = {row.tobytes(): place for place, row in enumerate(exponents)}
        # For each noisy coordinate, the moment with that power lowered by two.
        self.lowered = [
            np.array([index.get(row.tobytes(), 0) for row in exponents - 2 * unit])
            for unit in np.eye(exponents.shape[1], dtype=np.int8)[: points.noisy]
        ]

    def corrected(self, family: str, sigma: float) -> Floats:
        """Replace each noisy power ``z^k`` by the polynomial ``h_k(z)`` with ``E h_k(x + noise) = x^k``."""
        orders = range(0, 2 * self.degree + 1, 2)
        noise = [prod(range(1, j, 2)) if family == "gaussian" else 3 ** (j // 2) / (j + 1) for j in orders]
        inverse = [1.0]  # h_k(z) is the sum over even j of C(k, j) inverse[j / 2] sigma^j z^(k - j).
        for n in range(1, self.degree + 1):
            inverse.append(-sum(comb(2 * n, 2 * j) * noise[j] * inverse[n - j] for j in range(1, n + 1)))
        table = np.array([[comb(k, j) for k in range(2 * self.degree + 1)] for j in orders], dtype=np.float64)
        table *= (inverse * sigma ** np.array(orders))[:, None]
        moments = self.raw
        for powers, lowered in zip(self.powers, self.lowered, strict=True):
            shifted, moments = moments, np.zeros_like(moments)
            for row in table:
                moments += row[powers] * shifted
                shifted = shifted[lowered]
        return np.asarray(moments[self.where] * self.weights)

    def denoise(self, family: str, basis: Floats) -> tuple[Floats, float]:
        """The null vector within ``basis`` at the least noise that gives one, and that noise."""
        from scipy.optimize import brentq

        def matrix(sigma: float) -> Floats:
            return basis.T @ self.corrected(family, sigma) @ basis

        def lowest(sigma: float) -> float:
            return float(np.linalg.eigvalsh(matrix(sigma))[0])

        sigma = 0.0
        if lowest(0.0) > 0:
            for above in np.geomspace(1e-5, 2.0, 16):
                if lowest(above) <= 0:
                    sigma = brentq(lowest, sigma, above, rtol=1e-6)
                    break
                sigma = above
        return basis @ np.linalg.eigh(matrix(sigma))[1][:, 0], sigma


def _candidates(veronese: Veronese, polynomial: Floats, r: Floats, noisy: int, few_levels: bool) -> Floats:
    """Normals, from the polynomial's gradient at some of the points."""
    r = r[spread(len(r), 400)]
    gradients = veronese.gradients(polynomial, r)
    sizes = np.linalg.norm(gradients[:, :noisy], axis=1)
    # Small gradients come from where hyperplanes meet, and point anywhere.
    clear = sizes >= np.quantile(sizes, 0.25)
    r, normals = r[clear], leading_one(gradients[clear])
    if not few_levels:
        return normals
    # The slope along an input of few levels is arbitrary, so fit the points that agree in the other slopes.
    gaps = np.linalg.norm(normals[:, None, :noisy] - normals[:, :noisy], axis=2)
    alike = np.argsort(gaps)[:, : max(2 * r.shape[1], len(r) // (3 * veronese.factors.shape[1]))]
    return fit_groups([r[rows] for rows in alike], noisy)


def _choose(candidates: Floats, r: Floats, noisy: int, count: int) -> Floats:
    """The ``count`` normals whose hyperplanes together lie nearest to the points."""
    table = distances(r, candidates, noisy).T

    def with_each(chosen: list[int]) -> Floats:
        return np.minimum(table, table[chosen].min(axis=0, initial=np.inf))

    chosen: list[int] = []
    for mode in range(count):
        explained = int(0.75 * len(r) * (mode + 1) / count)
        chosen.append(int(np.partition(with_each(chosen), explained)[:, :explained].sum(axis=1).argmin()))
    for _ in range(2 * count):
        chosen = [*chosen[1:], int(with_each(chosen[1:]).sum(axis=1).argmin())]
    return candidates[chosen]
