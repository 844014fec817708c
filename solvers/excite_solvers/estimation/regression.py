"""Least squares from a Gram matrix, safe against columns that depend on each other."""

from __future__ import annotations

import numpy as np

from excite_solvers.estimation.system import inverse_root
from excite_solvers.schema import Floats, Ints


def partial(gram: Floats, kept: Ints, given: Ints) -> Floats:
    """The Gram matrix of the columns ``kept``, less what the columns ``given`` explain."""
    if len(given) == 0:
        return gram[kept][:, kept]
    explained = gram[kept][:, given] @ inverse_root(gram[given][:, given])
    return gram[kept][:, kept] - explained @ explained.T


def solve(gram: Floats, cross: Floats) -> Floats:
    """``cross gram^-1``: one row of coefficients for each row of ``cross``."""
    root = inverse_root(gram)
    return (cross @ root) @ root.T


def logdet(covariance: Floats, floor: float) -> float:
    return float(np.log(np.maximum(np.linalg.eigvalsh(covariance), 0) + floor).sum())
