"""The refit that all switched methods share: label and fit in turn, and prefer the shortest description."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from excite_solvers.schema import Bools, Floats, Ints
from excite_solvers.switched.points import EXACT, Modes, Points, distances, fit_groups
from excite_solvers.switched.smoothing import cheapest_labels, switch_price, switch_rate

_TAILS = 10  # Errors are priced as Student's t of this many degrees, so that no outlier decides a label.
_ROUNDS = 25
_STARTS = 12
EXCERPT = 2000  # Points on which starts and structures are compared.


class Fit(NamedTuple):
    modes: Modes
    length: float  # Negative log-likelihood of the errors and the labels, up to a constant a point.


def inliers(points: Points, modes: Modes) -> Bools:
    """The points within about six standard deviations of their mode.

    At most 3 % are left out, since a rig that mostly rests has its largest errors where it moves.
    """
    errors = np.abs(points.errors(modes))
    limits = np.zeros(len(modes.normals))
    for mode in range(len(limits)):
        if len(own := errors[modes.labels == mode]):
            usual = int(0.8 * len(own))
            high = max(usual, min(int(0.97 * len(own)), len(own) - 1 - points.noisy))
            own.partition([usual, high])
            limits[mode] = max(5 * own[usual], 1.5 * own[high])
    return np.asarray(errors <= limits[modes.labels] + EXACT)


def label_length(points: Points, modes: Modes) -> float:
    """Negative log-likelihood of the labels, as a chain with one rate of switching."""
    count = len(modes.normals)
    rate = switch_rate(modes.labels, points.fresh, count)
    return float(len(points) * (rate * switch_price(rate, count) - np.log1p(-rate)))


def relabel(points: Points, modes: Modes, gains: Floats, *, smooth: bool) -> tuple[Ints, float]:
    """The likeliest labels and their errors' price, if mode ``i`` has noise in proportion to ``gains[i]``."""
    rows = np.arange(len(points))
    squares = (points.r @ (modes.normals / gains[:, None]).T) ** 2
    variance = max(squares[rows, modes.labels][inliers(points, modes)].mean(), EXACT**2)
    costs = (_TAILS + 1) / 2 * np.log1p(squares / (_TAILS * variance)) + np.log(gains * np.sqrt(variance))
    if smooth:
        price = switch_price(switch_rate(modes.labels, points.fresh, len(gains)), len(gains))
        labels = cheapest_labels(costs, points.fresh, price)
    else:
        labels = squares.argmin(axis=1)
    return labels, float(costs[rows, labels].sum())


def alternate(points: Points, modes: Modes, noisy: int, *, smooth: bool, rounds: int = _ROUNDS) -> Fit:
    """Fit each mode to its inliers and label the points anew, until neither changes."""
    kept = inliers(points, modes)
    for _ in range(rounds):
        groups = [points.r[kept & (modes.labels == mode)] for mode in range(len(modes.normals))]
        enough = np.array([[len(group) >= points.dimension] for group in groups])
        normals = np.where(enough, fit_groups(groups, noisy), modes.normals)
        gains = np.linalg.norm(normals[:, :noisy], axis=1)
        labels, price = relabel(points, Modes(normals, modes.labels), gains, smooth=smooth)
        before, kept_before = modes.labels, kept
        modes = Modes(normals, labels)
        kept = inliers(points, modes)
        if np.count_nonzero((labels != before) | (kept != kept_before)) <= len(points) // 10_000:
            break
    return Fit(modes, price + label_length(points, modes))


def improve(points: Points, modes: Modes, *, smooth: bool) -> Fit:
    """The better of two alternations: one blames the sensor for the errors, the other the equation."""
    fits = [alternate(points, modes, noisy, smooth=smooth) for noisy in sorted({1, points.noisy})]
    return min(fits, key=lambda fit: fit.length)


def search(points: Points, count: int) -> Modes:
    """The best of several seeded starts on an excerpt, with nearest labels for all points."""
    rng = np.random.default_rng(0)
    excerpt = points.excerpt(EXCERPT)
    fits = []
    for start in range(_STARTS if count > 1 else 1):
        noisy = points.noisy if start % 2 else 1
        modes = excerpt.nearest(_seed_normals(excerpt, count, noisy, rng))
        fits.append(alternate(excerpt, modes, noisy, smooth=True, rounds=8))
    best = min(fits, key=lambda fit: fit.length)
    return points.nearest(improve(excerpt, best.modes, smooth=True).modes.normals)


def _seed_normals(points: Points, count: int, noisy: int, rng: np.random.Generator) -> Floats:
    """Fit short stretches, each drawn from where the ones before fit badly."""
    width = min(len(points), int(rng.integers(points.dimension + 1, 3 * points.dimension + 1)))
    misfit = np.ones(len(points))
    normals = np.empty((count, points.dimension))
    for mode in range(count):
        odds = np.convolve(misfit, np.ones(width), "valid") ** 2 + 1e-100
        first = rng.choice(len(odds), p=odds / odds.sum())
        normals[mode] = fit_groups([points.r[first : first + width]], noisy)[0]
        misfit = distances(points.r, normals[: mode + 1], noisy).min(axis=1)
    return normals


def clearly_shorter(length: float, than: float, points: Points) -> bool:
    """Whether a gain is more than chance gives, or than cutting one mode's noise in two."""
    return length < than - 0.05 * min(len(points), EXCERPT) - points.dimension * np.log(len(points))
