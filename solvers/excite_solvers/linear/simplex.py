"""The fully corrective Frank-Wolfe step: least squares over the hull of a few vertices and the origin."""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.optimize import nnls

from excite_solvers.schema import Floats


def best_mixture(vertices: Floats, target: Floats) -> Floats:
    """The ``w >= 0`` with ``sum(w) <= 1`` that minimises ``|vertices @ w - target|``.

    ``vertices`` is (rows, k), a vertex per column, and ``target`` (rows,). Unused vertices get exactly 0.

    One non-negative least-squares problem does it. With the origin as a further vertex, the residual
    ``M w`` is homogeneous in ``w``, so minimising ``|M x|^2 / s^2 + (sum(x) - 1)^2`` gives a multiple of the
    answer for any ``s``.
    """
    rows, count = vertices.shape
    size = float(np.linalg.norm(target))
    if size == 0 or count == 0:
        return np.zeros(count)
    system = np.ones((rows + 1, count + 1))
    system[:-1, :-1] = vertices
    system[:-1, -1] = 0
    system[:-1] -= target[:, None]
    system[:-1] /= 0.1 * size
    unit = np.zeros(rows + 1)
    unit[-1] = 1
    x, _ = nnls(system, unit, maxiter=30 * (count + 1))
    return x[:-1] / x.sum()


def best_mixture_from_gram(gram: Floats, cross: Floats, energy: float) -> Floats:
    """``best_mixture`` from the products ``vertices.T @ vertices``, ``vertices.T @ target`` and
    ``target @ target``. The vertices may be linearly dependent."""
    joint = np.empty((len(cross) + 1,) * 2)
    joint[:-1, :-1], joint[-1, -1] = gram, energy
    joint[-1, :-1] = joint[:-1, -1] = cross
    scale = np.sqrt(np.maximum(np.diag(joint), 1e-300))
    factor, pivots, rank, _ = dpstrf(joint / scale / scale[:, None])
    root = np.empty((rank, len(joint)))
    root[:, pivots - 1] = np.triu(factor[:rank])
    root *= scale
    return best_mixture(root[:, :-1], root[:, -1])
