"""Maximum likelihood for the modes, given the labels, under both sensor and process noise.

Least squares is biased by sensor noise, and total least squares by process noise. With both, the
equation errors ``e`` have the banded covariance ``s^2 C``, ``C = (1 - share) I + share F F'``, where row
``t`` of ``F`` holds ``(1, -a)`` of the mode at ``t``. We minimise ``e' C^-1 e det(C)^(1/N)``.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from excite_solvers.schema import Floats, Ints
from excite_solvers.switched.points import EXACT, Modes, Points
from excite_solvers.switched.refit import inliers, relabel

_MOST_SHARE = 1 - 1e-9  # Keeps C definite for a mode with poles on the unit circle.


class Estimate(NamedTuple):
    modes: Modes
    std: Floats  # Of the normals, without their leading 1.
    share: float  # The sensor's part in the two noise variances.
    sigma: float  # The root of their sum.
    log_spread: float  # Negative log-likelihood of an inlier, up to a constant.


class _Whitening:
    """Turns the equation errors of labelled points into white noise."""

    def __init__(self, points: Points, labels: Ints, count: int) -> None:
        self.points, self.labels = points, labels
        # Where each entry of the band lies in a table of (later mode, earlier mode, ticks between).
        self.band = np.full((points.noisy, len(points)), points.noisy)
        for below in range(min(points.noisy, len(points))):
            earlier = slice(len(points) - below)
            apart = np.minimum(points.ticks[below:] - points.ticks[earlier], points.noisy)
            self.band[below, earlier] = (labels[below:] * count + labels[earlier]) * (
                points.noisy + 1
            ) + apart

    def __call__(self, normals: Floats, share: float) -> tuple[Floats, float]:
        """``L^-1 e`` for ``C = L L'``, and the geometric mean of the diagonal of ``L``."""
        from scipy.linalg import cholesky_banded, lapack

        noisy = self.points.noisy
        table = np.zeros((len(normals), len(normals), noisy + 1))
        for apart in range(noisy):
            table[:, :, apart] = share * normals[:, apart:noisy] @ normals[:, : noisy - apart].T
        table[:, :, 0] += 1 - share
        factor = cholesky_banded(table.ravel()[self.band], lower=True, check_finite=False)
        white = lapack.dtbtrs(factor, self.points.errors(Modes(normals, self.labels)), uplo="L")[0]
        return white, float(np.exp(np.log(factor[0]).mean()))


def estimate(points: Points, modes: Modes, share: float | None = None) -> Estimate:
    """The likeliest normals and noise for the inliers, from a nearby start."""
    from scipy.optimize import least_squares

    kept = inliers(points, modes)
    count, free = len(modes.normals), modes.normals[:, 1:].size
    whiten = _Whitening(points.take(kept), modes.labels[kept], count)

    def normals_at(x: Floats) -> Floats:
        return np.column_stack([np.ones(count), x[:free].reshape(count, -1)])

    def residuals(x: Floats, unit: float = 1.0) -> Floats:
        white, mean = whiten(normals_at(x), x[-1])
        return white * (mean / unit)

    shares = (0.01, 0.5, 0.9, 0.999) if share is None else (share,)
    starts = [np.append(modes.normals[:, 1:], each) for each in shares]
    start = min(starts, key=lambda x: float(np.linalg.norm(residuals(x))))
    unit = max(float(residuals(start).std()), EXACT)
    bounds = np.append(np.full(free, -np.inf), 0.0), np.append(np.full(free, np.inf), _MOST_SHARE)
    # Stop when a step gains under a hundredth of the log-likelihood that one parameter is worth.
    found = least_squares(
        residuals, start, bounds=bounds, args=(unit,), x_scale="jac", ftol=0.01 / kept.sum(), max_nfev=30
    )
    normals, share = normals_at(found.x), float(found.x[-1])
    white, mean = whiten(normals, share)
    sigma = float(np.sqrt(white @ white / max(len(white) - free, 1)))

    jacobian = found.jac[:, :free] * (unit / mean)
    _, singular, directions = np.linalg.svd(np.linalg.qr(jacobian, mode="r"), full_matrices=False)
    std = sigma * np.linalg.norm(directions.T / np.maximum(singular, 1e-14 * singular[0]), axis=1)
    log_spread = float(np.log(max(np.sqrt(np.mean(white**2)) * mean, EXACT)))
    return Estimate(Modes(normals, modes.labels), std.reshape(count, -1), share, sigma, log_spread)


def polish(points: Points, modes: Modes, *, smooth: bool) -> Estimate:
    """Estimate, label with the noise found, and estimate again if that moved a label."""
    first = estimate(points, modes)
    gains = np.sqrt(1 + first.share * np.sum(first.modes.normals[:, 1 : points.noisy] ** 2, axis=1))
    labels, _ = relabel(points, first.modes, gains, smooth=smooth)
    if np.array_equal(labels, modes.labels):
        return first
    return estimate(points, Modes(first.modes.normals, labels), first.share)
