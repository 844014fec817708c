"""Planners of a whole stretch of input at once: the poster's gradient method, and TOPLE.

Inputs here are deviations from the operating point, (samples, inputs).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import fft

from excite_solvers.schema import Bools, Floats

_EXCESS_PRICE = 300.0


class Forecast:
    """Signals that are affine in the input: ``free`` (samples, channels) plus the input's convolution with
    ``impulse`` (samples, channels, inputs)."""

    def __init__(self, free: Floats, impulse: Floats) -> None:
        self.free, self.impulse = free, impulse
        self._size = fft.next_fast_len(2 * len(free), real=True)
        self._spectrum = fft.rfft(impulse, self._size, axis=0)

    def __call__(self, u: Floats) -> Floats:
        spectrum = np.einsum("fcm,fm->fc", self._spectrum, fft.rfft(u, self._size, axis=0))
        return self.free + fft.irfft(spectrum, self._size, axis=0)[: len(u)]

    def pull_back(self, slope: Floats) -> Floats:
        """The gradient by the input, from that by the signals."""
        spectrum = np.einsum("fcm,fc->fm", self._spectrum, fft.rfft(slope, self._size, axis=0).conj())
        return fft.irfft(spectrum.conj(), self._size, axis=0)[: len(slope)]


@dataclass(frozen=True)
class Criterion:
    """How little is known after regressors ``z`` have added ``z' z`` to the information matrix ``known``."""

    kind: Literal["A", "D"]
    known: Floats  # From the data so far, and from the noise to come.
    unknown: Bools  # (equations, regressors): the coefficients to be estimated.
    counted: Bools  # (regressors,): those whose variances criterion A adds up.

    def __call__(self, added: Floats) -> tuple[float, Floats]:
        """The log of the total (A) or geometric mean (D) variance, and minus its gradient by ``added``."""
        information, total, descent = self.known + added, 0.0, np.zeros_like(added)
        for block, counted, times in self._blocks:
            part = information[block]
            scale = np.sqrt(np.diag(part)) + 1e-150
            scales = np.outer(scale, scale)
            unit = part / scales + 1e-12 * np.eye(len(part))
            inverse = np.linalg.inv(unit) / scales
            if self.kind == "A":
                total += times * float(np.diag(inverse) @ counted)
                descent[block] += times * (inverse * counted) @ inverse
            else:
                total -= times * (np.linalg.slogdet(unit)[1] + 2 * np.log(scale).sum())
                descent[block] += times * inverse
        if self.kind == "A":
            return float(np.log(total)), descent / total
        return total / self.unknown.sum(), descent / self.unknown.sum()

    def after(self, z: Floats) -> float:
        return self(z.T @ z)[0]

    @cached_property
    def _blocks(self) -> list[tuple[Any, Bools, int]]:
        masks, counts = np.unique(self.unknown[self.unknown.any(axis=1)], axis=0, return_counts=True)
        return [
            (np.ix_(mask, mask), self.counted[mask], int(n)) for mask, n in zip(masks, counts, strict=True)
        ]


def gradient_plan(
    regressors: Forecast,
    criterion: Criterion,
    start: Floats,
    allowed: Callable[[Floats], Floats],
    *,
    units: Floats | float = 1.0,
    limited: Forecast | None = None,
    steps: int = 200,
) -> Floats:
    """Projected gradient descent on the criterion at the expected information, from the input ``start``.

    ``allowed`` moves an input inside its limits, and ``units`` is each input's natural size. The signals
    of ``limited`` pay for leaving [-1, 1]. The problem is not convex: this finds a local optimum.
    """

    def cost(u: Floats) -> tuple[float, Floats]:
        z = regressors(u)
        value, weight = criterion(z.T @ z)
        descent = regressors.pull_back(2 * z @ weight)
        if limited is not None:
            y = limited(u)
            excess = y - np.clip(y, -1, 1)
            value += _EXCESS_PRICE * float(np.sum(excess**2)) / len(u)
            descent -= limited.pull_back(2 * _EXCESS_PRICE * excess / len(u))
        return value, descent * units

    u, stride = allowed(start), 0.5
    value, descent = cost(u)
    for _ in range(steps):
        length = stride * np.linalg.norm(start / units) / (np.linalg.norm(descent) + 1e-300)
        trial = allowed(u + length * descent * units)
        reached, onward = cost(trial)
        if reached < value:
            u, value, descent, stride = trial, reached, onward, min(1.5 * stride, 30.0)
        elif (stride := stride / 3) < 1e-3:
            break
    return u


def tople_plan(
    regressors: Forecast,
    criterion: Criterion,
    power: float,
    rng: np.random.Generator,
    *,
    units: Floats | float = 1.0,
    with_mean: bool = True,
    steps: int = 200,
) -> Floats:
    """The periodic input of Wagenmaker, Simchowitz and Jamieson, with ``mean |u / units|^2 = power``.

    It chooses the input's covariance ``U`` at each harmonic so that the regressors' steady-state
    covariance, the sum of ``Re(G U G*)``, minimises the criterion. That is a convex problem, solved here by
    multiplicative updates. The stretch then plays the eigenvectors of those covariances in turn.
    Leave the input's mean out where it would be confused with an unknown offset.
    """
    samples, _, m = regressors.impulse.shape
    period = max(samples // m, 2)
    folded = np.pad(regressors.impulse * units, ((0, -samples % period), (0, 0), (0, 0)))
    G = fft.rfft(folded.reshape(-1, period, *folded.shape[1:]).sum(axis=0), axis=0)
    G_star, level = G.conj().transpose(0, 2, 1), regressors.free[-period:].mean(axis=0)
    U = np.tile(np.eye(m, dtype=complex) * power / (m * len(G)), (len(G), 1, 1))
    U[0] *= with_mean
    for _ in range(steps):
        covariance = np.tensordot(G @ U, G.conj(), axes=([0, 2], [0, 2])).real + np.outer(level, level)
        values, vectors = np.linalg.eigh(G_star @ criterion(samples * covariance)[1] @ G)
        gains = (np.maximum(values, 0) / values.max())[:, None] ** (0.25 if criterion.kind == "A" else 0.5)
        boost = (vectors * gains) @ vectors.conj().transpose(0, 2, 1)
        U = boost @ U @ boost
        U *= power / np.trace(U.sum(axis=0)).real
    real = np.arange(len(G)) * 2 % period == 0
    values, vectors = np.linalg.eigh(U)
    values[real], vectors[real] = np.linalg.eigh(U[real].real)
    # Each eigenvector's share of the time is its share of the power, so that all play at one level.
    values = np.maximum(values, 0)
    amplitudes = vectors * np.sqrt(values * np.where(real, 1, 0.5)[:, None])[:, None]
    ends = np.round(samples * np.cumsum(values.sum(axis=0)[::-1]) / values.sum()).astype(int)
    parts = []
    for k, length in zip(range(m - 1, -1, -1), np.diff(ends, prepend=0), strict=True):
        if length:
            phases = np.where(real, 1, np.exp(2j * np.pi * rng.random((16, len(G)))))
            waves = fft.irfft(phases[..., None] * amplitudes[:, :, k], period, axis=1)
            wave = waves[np.abs(waves).max(axis=(1, 2)).argmin()]
            parts.append(wave[np.arange(length) % period] / np.linalg.norm(wave))
    u = np.vstack(parts)
    return u * np.sqrt(power * samples / np.sum(u**2)) * units
