"""Rantzer's condition for a whole set of plants, as a sum-of-squares programme, and its recheck.

With the density ``b^-alpha``, ``b = x' P x``, and the closed loop ``F = f + g c``, the condition is
``b div F - alpha grad(b)' F = d(x)' theta > 0``. By Farkas' lemma it holds for all ``theta`` in the set
if each face has a sum of squares ``Y(x)`` such that ``faces' Y = -axes' d`` and ``d' theta - limits' Y``
is ``z' S z`` with ``S`` definite, where ``z`` holds the monomials of degree one and up.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from excite_solvers import convex
from excite_solvers.nonlinear.features import exponents_of
from excite_solvers.nonlinear.plant_set import Row
from excite_solvers.results.nonlinear import monomials
from excite_solvers.schema import Floats, Ints


class Certificate(NamedTuple):
    P: Floats
    alpha: float
    law: Floats  # (inputs, monomials)
    multipliers: list[Floats]  # For each row, the Gram matrix of each face's Y.
    S: Floats


def loop_degree(terms: list[Ints]) -> int:
    """The degree of ``F``. It is odd, since ``d`` is one higher and must be positive."""
    return max(int(row.sum(axis=1).max()) for row in terms) | 1


def loop_gain(law: Floats, pulls: Floats) -> float:
    """The most that an input, held for one tick, changes the law's next. Past 2 a sampled loop runs away."""
    return float(np.abs(pulls @ law.T).sum(axis=0).max())


class DensityProgramme:
    def __init__(self, rows: list[Row]) -> None:
        self.rows, self.states = rows, len(rows)
        self.inputs = rows[0].terms.shape[1] - self.states
        self.degree = loop_degree([row.terms for row in rows])
        terms = np.vstack([row.terms for row in rows])
        gain_degree = terms[terms[:, self.states :].any(axis=1), : self.states].sum(axis=1).max()
        self.law_exponents = exponents_of(self.states, 1, self.degree - int(gain_degree))
        self.z = exponents_of(self.states, 1, (self.degree + 1) // 2)
        self.index = {
            tuple(row): place for place, row in enumerate(exponents_of(self.states, 2, self.degree + 1))
        }
        # Takes a flattened Gram matrix to the coefficients of z' Y z.
        self.collect = np.eye(len(self.index))[[self.index[tuple(a + b)] for a in self.z for b in self.z]]

    @property
    def least_alpha(self) -> float:
        """``rho F / |x|`` is integrable at infinity if ``2 alpha > deg F + states - 1``."""
        return (self.degree + self.states) / 2

    def divergence(self, state: int, P: Floats, alpha: float) -> Floats:
        """The coefficients of ``d`` for one row, (1 + law's coefficients, terms, monomials).

        ``d`` is affine in the law: the sum over the first axis, weighted by ``(1, law.ravel())``.
        """
        terms, unit = self.rows[state].terms, np.eye(self.states, dtype=np.int64)
        table = np.zeros((1 + self.inputs * len(self.law_exponents), len(terms), len(self.index)))
        for column, term in enumerate(terms):
            power, driven = term[: self.states], term[self.states :]
            parts = [(0, power)]
            if driven.any():
                parts = list(
                    enumerate(power + self.law_exponents, 1 + driven.argmax() * len(self.law_exponents))
                )
            for layer, exponent in parts:
                for j in range(self.states):
                    table[layer, column, self.index[tuple(exponent + unit[j])]] -= 2 * alpha * P[state, j]
                    for k in range(self.states if exponent[state] else 0):
                        derived = tuple(exponent - unit[state] + unit[j] + unit[k])
                        table[layer, column, self.index[derived]] += exponent[state] * P[j, k]
        return table

    def pulls(self, x: Floats, tick: float) -> Floats:
        """How far one tick of each input moves each monomial of the law, for the fitted plant at ``x``.

        The shape is (inputs, points, monomials).
        """
        table = np.zeros((self.inputs, len(x), len(self.law_exponents)))
        for state, row in enumerate(self.rows):
            power, driven = np.split(row.terms, [self.states], axis=1)
            g = (monomials(x, power) * row.theta) @ driven
            lowered = np.maximum(self.law_exponents - (np.arange(self.states) == state), 0)
            table += tick * g.T[:, :, None] * self.law_exponents[:, state] * monomials(x, lowered)
        return table

    def solve(self, P: Floats, alpha: float, gain_limit: float, pulls: Floats | None = None) -> Certificate:
        """The law, with no coefficient past ``gain_limit``, that makes ``S`` most definite.

        With ``pulls``, its ``loop_gain`` is also at most 1.
        """
        import cvxpy as cp

        side = len(self.z)
        law, margin = cp.Variable(self.inputs * len(self.law_exponents)), cp.Variable()
        weights = cp.hstack([np.ones(1), law])
        triangle = np.zeros((side, side), dtype=np.int64)
        triangle[np.triu_indices(side)] = np.arange(side * (side + 1) // 2)
        triangle = np.maximum(triangle, triangle.T)
        collect = np.eye(triangle.max() + 1)[triangle.ravel()].T @ self.collect
        S = cp.Variable(len(collect))
        constraints = [cp.abs(law) <= gain_limit, S[triangle] >> margin * np.eye(side)]
        if pulls is not None:
            laws = cp.reshape(law, (self.inputs, -1), order="C")
            constraints.append(sum(cp.abs(pull @ laws.T) for pull in pulls) <= 1)
        grams, worst = [], cp.Constant(0.0)
        for state, row in enumerate(self.rows):
            d = self.divergence(state, P, alpha)
            # Y is of the size of the set, which would drown in the solver's tolerance for precise data.
            size = np.linalg.norm(row.axes, 2)
            gram = cp.Variable((len(row.faces), len(collect)))
            Y = gram @ collect
            along_axes = np.einsum("ta,ltm->aml", row.axes / size, d).reshape(-1, len(d))
            constraints.append(cp.vec(row.faces.T @ Y, order="C") == -along_axes @ weights)
            constraints += [gram[face][triangle] >> 0 for face in range(len(row.faces))]
            worst += weights @ (row.theta @ d) - size * row.limits @ Y
            grams.append((size, gram))
        constraints.append(worst == S @ collect)
        convex.solve(cp.Problem(cp.Maximize(margin), constraints), "The density programme", max_threads=1)
        multipliers = [size * np.asarray(gram.value)[:, triangle] for size, gram in grams]
        return Certificate(
            P,
            alpha,
            np.asarray(law.value).reshape(self.inputs, -1),
            multipliers,
            np.asarray(S.value)[triangle],
        )

    def recheck(self, certificate: Certificate) -> float:
        """A ``t`` with ``d(x)' theta >= t |z(x)|^2`` on the whole set, however inexact the certificate.

        Each ``Y`` is made semidefinite, and what is then left of each equation is charged to the margin:
        every monomial in it is a product of two entries of ``z``, so at most ``|z|^2``, and ``|w| <= 1``.
        """
        weights = np.append(1.0, certificate.law)
        left, charge = -certificate.S.ravel() @ self.collect, 0.0
        for state, (row, grams) in enumerate(zip(self.rows, certificate.multipliers, strict=True)):
            d = np.tensordot(weights, self.divergence(state, certificate.P, certificate.alpha), 1)
            values, vectors = np.linalg.eigh(grams)
            squares = (vectors * np.maximum(values, 0.0)[:, None, :]) @ vectors.transpose(0, 2, 1)
            Y = squares.reshape(len(grams), -1) @ self.collect
            charge += np.linalg.norm(row.faces.T @ Y + row.axes.T @ d, axis=0).sum()
            left += row.theta @ d - row.limits @ Y
        if certificate.alpha < self.least_alpha or np.linalg.eigvalsh(certificate.P)[0] <= 0:
            return -np.inf
        return float(np.linalg.eigvalsh(certificate.S)[0] - np.abs(left).sum() - charge)
