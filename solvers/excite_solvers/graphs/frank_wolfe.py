"""Least squares under a bound on the super-atomic norm, by fully corrective Frank-Wolfe."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from excite_solvers.linear.simplex import best_mixture_from_gram
from excite_solvers.schema import Floats

NEW_ATOMS = 10


class Solution(NamedTuple):
    coefficients: Floats  # (blocks, lags)
    objective: float
    gap: float  # The objective is at most this far above the optimum.


def super_atomic_norm(coefficients: Floats) -> float:
    return float(np.abs(coefficients).max(axis=1).sum())


def frank_wolfe(
    gram: Floats, cross: Floats, energy: float, tau: float, *, tolerance: float, rounds: int = 1000
) -> Solution:
    """Minimise ``|x - H c|^2 / 2`` subject to ``sum(max|c_i|) <= tau``, the sum being over blocks ``c_i``.

    The vertex that a block offers is ``-tau sign(gradient)`` on that block. Each round adds those of the best
    blocks, solves exactly over all the vertices in hand, and drops the unused ones.

    Parameters
    ----------
    gram, cross, energy
        ``H'H``, ``H'x`` in the shape (blocks, lags), and ``x'x``.
    tolerance
        The gap at which to stop, as a share of the objective.
    """
    blocks, lags = cross.shape
    pull = cross.ravel()
    atoms = images = np.zeros((0, blocks * lags))  # The vertices, and gram times each.
    c, gradient, objective, gap = np.zeros(blocks * lags), -pull, energy / 2, np.inf
    by_block = gram.reshape(blocks, lags, -1)
    for _ in range(rounds):
        slopes = gradient.reshape(blocks, lags)
        gaps = tau * np.abs(slopes).sum(axis=1) + gradient @ c
        best = np.argsort(-gaps)[:NEW_ATOMS]
        gap = float(gaps[best[0]])
        if gap <= tolerance * objective + 1e-12 * energy:
            break
        best = best[gaps[best] > 0]
        signs = -tau * np.sign(slopes[best])
        new = np.zeros((len(best), blocks, lags))
        new[np.arange(len(best)), best] = signs
        atoms = np.concatenate([atoms, new.reshape(len(best), -1)])
        images = np.concatenate([images, (signs[:, None] @ by_block[best])[:, 0]])
        weights = best_mixture_from_gram(atoms @ images.T, atoms @ pull, energy)
        c, gradient = weights @ atoms, weights @ images - pull
        objective = float(energy + c @ (gradient - pull)) / 2
        atoms, images = atoms[weights > 0], images[weights > 0]
    return Solution(c.reshape(blocks, lags), objective, gap)
