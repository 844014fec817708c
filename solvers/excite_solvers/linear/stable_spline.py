"""Regression under the first-order stable spline prior, tuned by marginal likelihood."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from excite_solvers.schema import Floats


@dataclass(frozen=True)
class SplineFit:
    theta: Floats  # (lags, channels)
    alpha: float
    scales: Floats  # (channels,): each channel's prior covariance is its scale times the kernel.
    noise_variance: float
    deviance: float  # y' Sigma^-1 y + log det Sigma


def kernel_root(alpha: float, lags: int, eigenfunctions: int | None = None) -> Floats:
    """``L`` with ``L L' = alpha^max(i, j)``: exactly, or from that many of the kernel's eigenfunctions."""
    decay = alpha ** np.arange(1, lags + 1)
    if eigenfunctions is None:
        return np.triu(np.ones((lags, lags))) * np.sqrt(decay - np.append(decay[1:], 0))
    frequencies = (np.arange(eigenfunctions) + 0.5) * np.pi
    dictionary = np.sqrt(2) * np.sin(np.outer(decay, frequencies)) / frequencies
    return np.transpose(np.linalg.qr(dictionary.T, mode="r"))  # The same prior, in at most `lags` columns.


def fit_stable_spline(
    gram: Floats, cross: Floats, energy: float, rows: int, channels: int, eigenfunctions: int | None = None
) -> SplineFit:
    """The posterior mean of ``theta`` in ``y = F theta + e``, from ``F'F``, ``F'y`` and ``y'y``.

    The columns of ``F`` go lag by lag, with ``channels`` in each. ``F'F`` may be singular.
    """
    lags = len(cross) // channels

    def fit(logit: float, shares: Floats) -> tuple[SplineFit, Floats]:
        alpha = float(expit(logit))
        root = np.kron(kernel_root(alpha, lags, eigenfunctions), np.diag(np.sqrt(shares)))
        spectrum, vectors = np.linalg.eigh(root.T @ gram @ root)
        spectrum = np.maximum(spectrum, 1e-16 * spectrum[-1])
        z = vectors.T @ (root.T @ cross)

        def unexplained(eta: float) -> float:
            return max(energy - eta * z**2 @ (1 / (1 + eta * spectrum)), 1e-13 * energy)

        def deviance(level: float) -> float:
            eta = np.exp(level) / spectrum[-1]
            return rows * (1 + np.log(unexplained(eta) / rows)) + np.log1p(eta * spectrum).sum()

        level = _minimise(deviance, np.linspace(-10, 30, 21))
        eta = np.exp(level) / spectrum[-1]
        weights = vectors @ (eta * z / (1 + eta * spectrum))
        variance = unexplained(eta) / rows
        # MacKay's fixed point for each channel's scale: its weights' energy per well-determined direction.
        determined = vectors**2 @ (eta * spectrum / (1 + eta * spectrum))
        each = [part.reshape(-1, channels).sum(axis=0) for part in (weights**2, determined)]
        better = shares * each[0] / np.maximum(each[1], 1e-100) + 1e-300
        theta = (root @ weights).reshape(lags, channels)
        result = SplineFit(theta, alpha, eta * variance * shares, variance, deviance(level))
        return result, np.maximum(better / better.max(), 1e-8)

    def tuned(shares: Floats) -> float:
        return _minimise(lambda logit: fit(logit, shares)[0].deviance, np.linspace(-2, 7, 7))

    shares = np.ones(channels)
    logit = tuned(shares)
    if channels > 1:
        for _ in range(3):
            shares = fit(logit, shares)[1]
        logit = tuned(shares)
    return fit(logit, shares)[0]


def _minimise(cost: Callable[[float], float], grid: Floats) -> float:
    """The best of a grid, then a bounded search between its neighbours."""
    best = int(np.argmin([cost(point) for point in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return float(minimize_scalar(cost, bounds=bounds, method="bounded", options={"xatol": 0.03}).x)
