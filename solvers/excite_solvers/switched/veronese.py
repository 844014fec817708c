"""The Veronese map: all monomials of one degree, weighted so that its norm is a power of the point's."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations_with_replacement
from math import comb, factorial, prod

import numpy as np

from excite_solvers.registry import Shape
from excite_solvers.schema import Floats
from excite_solvers.switched.identify import SwitchedParams, size_limit

MOST_MONOMIALS = 800
_MOST_WORK = 2e10  # Samples times monomials squared.


class Veronese:
    def __init__(self, dimension: int, degree: int) -> None:
        self.factors = np.array(list(combinations_with_replacement(range(dimension), degree)))
        self.exponents = (self.factors[:, :, None] == np.arange(dimension)).sum(axis=1)
        self.weights = np.sqrt([factorial(degree) / prod(map(factorial, row)) for row in self.exponents])

    def __call__(self, r: Floats) -> Floats:
        """(points, monomials)"""
        return np.asarray(prod((r[:, column] for column in self.factors.T), start=self.weights))

    def blocks(self, r: Floats) -> Iterator[Floats]:
        """The map of a long record, a piece at a time."""
        return (self(r[first : first + 4096]) for first in range(0, len(r), 4096))

    def root(self, r: Floats) -> Floats:
        """Square ``R`` such that ``R' R`` is the moment matrix, whose condition would be the square."""
        root = np.zeros((len(self.weights),) * 2)
        for block in self.blocks(r):
            root = np.asarray(np.linalg.qr(np.vstack([root, block]), mode="r"))
        return np.asarray(root / np.sqrt(len(r)))

    def gradients(self, coefficients: Floats, r: Floats) -> Floats:
        """The gradient of ``coefficients @ v(r)`` at each point."""
        gradients = np.zeros_like(r)
        for place, variables in enumerate(self.factors.T):
            others = r[:, np.delete(self.factors, place, axis=1)].prod(axis=2)
            gradients += (others * coefficients * self.weights) @ np.eye(r.shape[1])[variables]
        return gradients


def monomial_limit(shape: Shape, params: SwitchedParams) -> str | None:
    modes, dimension = params.size(shape)
    monomials = comb(dimension + modes - 1, modes)
    if monomials > MOST_MONOMIALS:
        return (
            f"{modes} modes of this order need {monomials:,} monomials, past the limit of {MOST_MONOMIALS}. "
            "Use spectral or min_switch, or a smaller model."
        )
    if shape.samples > (most := int(_MOST_WORK / monomials**2)):
        return f"With {monomials} monomials the limit is {most:,} samples. Use spectral or min_switch."
    return size_limit(shape, params)
