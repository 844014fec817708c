"""Least squares with a penalty on the nuclear norm of the Hankel matrix, by ADMM."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

from excite_solvers.schema import Floats, Ints

_RELAXATION = 1.6
_MEMORY = 9


class Hankel:
    """The most nearly square block Hankel matrix of ``theta``, (lags * channels, outputs), lag by lag."""

    def __init__(self, lags: int, channels: int, outputs: int) -> None:
        rows = int(np.clip(round((lags + 1) * channels / (channels + outputs)), min(2, lags), lags))
        entries = np.arange(lags * channels * outputs).reshape(lags, channels, outputs)
        blocks = entries[np.add.outer(np.arange(rows), np.arange(lags + 1 - rows))]
        self.index: Ints = blocks.transpose(0, 3, 1, 2).reshape(rows * outputs, -1)
        self.lags, self.outputs = lags, outputs
        self.symmetric = channels == outputs == 1 and lags % 2 == 1
        self.counts = self.adjoint(np.ones(self.index.shape))[:, 0]

    def __call__(self, theta: Floats) -> Floats:
        return theta.ravel()[self.index]

    def adjoint(self, matrix: Floats) -> Floats:
        sums = np.asarray(np.bincount(self.index.ravel(), matrix.ravel()), dtype=np.float64)
        return sums.reshape(-1, self.outputs)

    def decompose(self, matrix: Floats) -> tuple[Floats, Floats, Floats]:
        """A singular value decomposition, in any order."""
        if not self.symmetric:
            return np.linalg.svd(matrix, full_matrices=False)
        values, vectors = np.linalg.eigh(matrix)
        return vectors, np.abs(values), (vectors * np.sign(values)).T


@dataclass(frozen=True)
class NuclearFit:
    theta: Floats  # (lags * channels, outputs)
    rank: int
    objective: float
    converged: bool


def noise_weight(gram: Floats, hankel: Hankel, rng: np.random.Generator) -> float:
    """A penalty that noise of unit variance alone would overcome one time in ten."""
    values, vectors = np.linalg.eigh(gram)
    root = vectors * np.sqrt(np.maximum(values, 0)) / hankel.counts[:, None]
    draws = (root @ rng.normal(size=(len(gram), hankel.outputs)) for _ in range(20))
    return float(np.quantile([np.linalg.norm(hankel(draw), 2) for draw in draws], 0.9))


def minimise_nuclear(
    gram: Floats,
    cross: Floats,
    energy: float,
    hankel: Hankel,
    weight: float,
    tolerance: float = 1e-6,
    max_steps: int = 2000,
) -> NuclearFit:
    """Minimise ``|Y - F theta|^2 / 2 + weight |hankel(theta)|_*``, from ``F'F``, ``F'Y`` and ``|Y|^2``.

    It stops on the relative duality gap or, where ``F'F`` is too near singular for that, on the residuals.
    """
    scale = 1 / np.sqrt(hankel.counts)
    values, basis = np.linalg.eigh(gram * scale * scale[:, None])
    values, basis = np.maximum(values, 1e-14 * values[-1])[:, None], basis * scale[:, None]
    penalty, accelerate = 2 * float(values.mean()), _Anderson()
    point = hankel(
        np.zeros_like(cross)
    )  # ADMM's whole state: the low-rank matrix plus the scaled multiplier.
    before = point
    for step in range(1, max_steps + 1):
        left, singular, right = hankel.decompose(point)
        low_rank = left * np.maximum(singular - weight / penalty, 0) @ right
        dual = point - low_rank
        theta = basis @ (basis.T @ (cross + penalty * hankel.adjoint(low_rank - dual)) / (values + penalty))
        matrix = hankel(theta)
        if step % 5 == 0 or step == max_steps:
            objective = (energy + np.vdot(theta, gram @ theta - 2 * cross)) / 2
            objective += weight * hankel.decompose(matrix)[1].sum()
            bound = (energy - np.sum((basis.T @ (cross - penalty * hankel.adjoint(dual))) ** 2 / values)) / 2
            primal = np.linalg.norm(matrix - low_rank) / (np.linalg.norm(matrix) + 1e-300)
            change = np.linalg.norm(low_rank - before) / (np.linalg.norm(dual) + 1e-300)
            converged = (
                objective - bound <= tolerance * abs(objective) or max(primal, change) < tolerance / 10
            )
            if converged or step == max_steps:
                break
            if step % 40 == 0 and step <= 600 and not 0.1 < primal / (change + 1e-300) < 10:
                factor = 4 if primal > change else 0.25
                penalty, point, accelerate = penalty * factor, low_rank + dual / factor, _Anderson()
                continue
        point, before = accelerate(point, _RELAXATION * (matrix - low_rank)), low_rank
    return NuclearFit(theta, int(np.sum(singular > weight / penalty)), float(objective), bool(converged))


class _Anderson:
    """Speeds up a fixed-point iteration by extrapolating from its last steps."""

    def __init__(self) -> None:
        self._plain: deque[Floats] = deque(maxlen=_MEMORY)
        self._steps: deque[Floats] = deque(maxlen=_MEMORY)

    def __call__(self, point: Floats, step: Floats) -> Floats:
        """The next point, where the plain iteration would go to ``point + step``."""
        if len(self._steps) > 1 and np.vdot(step, step) > 2 * self._steps[-1] @ self._steps[-1]:
            retreat = self._plain[-1]  # A plain step never does worse than the one before it.
            self._plain.clear()
            self._steps.clear()
            return retreat.reshape(point.shape)
        self._plain.append((point + step).ravel())
        self._steps.append(step.ravel())
        steps = np.array(self._steps)
        gram = steps @ steps.T
        gram.flat[:: len(gram) + 1] *= 1 + 1e-10
        _, weights, failed = dposv(gram, np.ones(len(gram)))
        return (
            point + step if failed else (weights / weights.sum() @ np.array(self._plain)).reshape(point.shape)
        )
