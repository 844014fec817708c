"""A system's frequency response and its changes, on a grid fine enough to integrate over."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from excite_solvers.estimation.system import System
from excite_solvers.schema import Complexes, Floats, Ints

# Where to look around a resonance, in its half-widths: denser where its energy is.
_AROUND = np.array([-24, -8, -3.5, -1.8, -1, -0.45, 0, 0.45, 1, 1.8, 3.5, 8, 24])


def frequency_grid(
    poles: Sequence[Complexes], rows: float, points: int, edges: Sequence[float] = ()
) -> Floats:
    """Radians per tick, from well below the slowest pole up to Nyquist."""
    every = np.concatenate(poles)
    slowest = np.clip(np.abs(1 - every).min(initial=1), 0.01 / rows, 0.5)
    parts = [
        np.geomspace(slowest / 30, np.pi, points),
        np.linspace(0, np.pi, points // 2)[1:],
        np.array(edges),
    ]
    width = np.maximum(np.abs(1 - np.abs(every)), 0.01 / rows)
    sharp = np.flatnonzero((every.imag >= 0) & (width < np.minimum(0.25 * np.angle(every), 0.15)))
    sharp = sharp[np.argsort(width[sharp])][: points // 3]
    parts.append((np.angle(every[sharp])[:, None] + width[sharp, None] * _AROUND).ravel())
    grid = np.unique(np.concatenate(parts))
    return np.asarray(grid[(grid > 0) & (grid <= np.pi)])


def trapezoid(grid: Floats, low: float, high: float) -> Floats:
    """Weights that integrate from ``low`` to ``high``; the first point stands for all below it."""
    edges = np.concatenate([[0], (grid[1:] + grid[:-1]) / 2, [np.pi]])
    return np.diff(np.clip(edges, low, high))


class Spectrum:
    """A change ``d`` of ``[[A, B], [C, D]]`` changes the response by ``left @ d @ right``, times ``lag``."""

    def __init__(self, system: System, delay: Ints, grid: Floats) -> None:
        self.system, self.grid = system, grid
        self.z = np.exp(1j * grid)
        self.lag = np.exp(-1j * np.outer(grid, delay))[:, None]
        # Just off the circle, so that a pole exactly on it leaves the matrix regular.
        self.resolvent = np.linalg.inv((1 + 1e-14) * self.z[:, None, None] * np.eye(system.order) - system.A)

    @cached_property
    def left(self) -> Complexes:
        p = self.system.outputs
        return np.concatenate(
            [self.system.C @ self.resolvent, np.tile(np.eye(p), (len(self.z), 1, 1))], axis=2
        )

    @cached_property
    def right(self) -> Complexes:
        m = self.system.inputs
        return np.concatenate(
            [self.resolvent @ self.system.B, np.tile(np.eye(m), (len(self.z), 1, 1))], axis=1
        )

    @cached_property
    def response(self) -> Complexes:
        """(frequencies, outputs, inputs)."""
        return np.asarray(
            (self.system.theta[self.system.order :, : self.system.constant] @ self.right) * self.lag
        )

    def noise_response(self, noise: Floats) -> Complexes:
        """From the whitened innovations to the outputs."""
        return self.left @ (np.vstack([self.system.K, np.eye(len(noise))]) @ np.linalg.cholesky(noise))

    def changes(self, draws: Floats) -> Complexes:
        """(frequencies, outputs, draws, inputs), without the lag."""
        moving = np.flatnonzero(draws.any(axis=(0, 2)))
        count, m, points = len(draws), self.system.inputs, len(self.z)
        stacked = draws[:, moving].transpose(1, 0, 2).reshape(len(moving) * count, draws.shape[2])
        # Real times complex, as one real product.
        driven = (stacked @ np.ascontiguousarray(self.right).view(float)).view(complex)
        changes = self.left[:, :, moving] @ driven.reshape(points, len(moving), count * m)
        return np.asarray(changes.reshape(points, self.system.outputs, count, m))


def energy(values: Complexes | Floats, weights: Floats) -> Floats:
    """The squared H2 norm of each output's row of (frequencies, outputs, inputs)."""
    return weights @ np.sum(values.real**2 + values.imag**2, axis=2)
