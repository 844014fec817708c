"""How far a model's frequency response can be from the plant's, at 95 % confidence.

The covariance of the parameters answers that only if the structure is right. So the figure is also at
least the distance to every rival structure that fits as well, and a share of what a flexible model could
not have seen with this input.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri

from excite_solvers.estimation.diagnostics import LEVEL
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.search import Candidate
from excite_solvers.estimation.spectrum import Spectrum, energy, frequency_grid, trapezoid
from excite_solvers.schema import Bools, Complexes, Floats

# A mode that the data cannot show has up to a few times the flexible model's variance. Twice the stated
# accuracy must cover it.
UNSEEN_SHARE = 0.5
PLAUSIBLE = 6.0  # The score by which a rival may lose and still count.


@dataclass(frozen=True)
class Accuracy:
    """Relative H2 errors, by output, and the response with its error bands, in scaled units."""

    stated: Floats
    parametric: Floats  # Were the structure known to be right.
    unseen: Floats  # What the input leaves unexplored.
    grid: Floats
    weights: Floats
    response: Complexes
    radius: Floats
    unresolved: Bools  # The poles that cannot be told from the unit circle.
    integrates: bool  # One of those is at 1.
    weakest: float  # The frequency, in radians per tick, where most could hide.


def measure(
    estimate: Estimate, band_hz: tuple[float, float] | None, rows: float, subject: Candidate | None = None
) -> Accuracy:
    """For the estimate's own system, or for a ``subject`` that it serves as the reference for."""
    fit, system, data = estimate.fit, estimate.fit.system, estimate.fit.data
    rivals = [each for each in estimate.rivals if each.score < PLAUSIBLE or each.cost < 0]
    rivals = sorted(rivals, key=lambda each: each.score)[:6]
    low, high = (0.0, np.pi) if band_hz is None else (2 * np.pi * data.dt * edge for edge in band_hz)
    poles = [system.poles, *(each.system.poles for each in [*rivals, *([subject] if subject else [])])]
    edges = [] if band_hz is None else list(np.linspace(low, min(high, np.pi), 17))
    grid = frequency_grid(poles, rows, 64 if system.order <= 16 else 32, edges)
    spectrum = Spectrum(system, data.delay, grid)
    changes = spectrum.changes(estimate.draws)
    variance = np.einsum("fidj,fidj->fij", changes.view(float), changes.view(float))
    variance = variance[:, :, ::2] + variance[:, :, 1::2]
    weights = trapezoid(grid, low, high)
    unresolved = _unresolved(spectrum, variance, rows)
    for pole in system.poles[unresolved]:
        weights = weights * (np.abs(grid - abs(np.angle(pole))) >= min(2 * np.pi / rows, 0.5))
    if not weights.any():
        weights = trapezoid(grid, low, high) + 1e-300
    norm = energy(spectrum.response, weights) + 1e-100
    errors = estimate.errors
    if errors.whiteness < LEVEL:
        variance *= errors.colour(spectrum.z)
    mean = weights @ variance.sum(axis=2)
    parametric = mean * _quantile_factor(changes, weights, mean / norm, estimate.spare)
    squared, doubt = parametric, np.zeros_like(variance)
    for rival in rivals:
        apart = Spectrum(rival.system, rival.delay, grid).response - spectrum.response
        apart = apart * _resolved_share(rival, grid, rows)
        squared = np.maximum(squared, mean + energy(apart, weights))
        doubt = np.maximum(doubt, np.abs(apart) ** 2 * np.exp(-max(rival.score, 0) / 4))
    missed, blind = errors.missed(spectrum.z)
    shaping = spectrum.noise_response(fit.noise)
    blind = np.sum(np.abs(shaping) ** 2, axis=2)[:, :, None] * blind[:, None]
    unseen = np.zeros_like(norm) if estimate.measures_state else UNSEEN_SHARE * weights @ blind.sum(axis=2)
    stated = np.sqrt(np.maximum(squared, unseen))
    # Between the radius of a disc, 1.73 sigma, and that of a line, 1.96.
    radius = np.sqrt(3.5 * variance + doubt)
    if errors.independence < LEVEL:
        missed = shaping @ missed
        stated, radius = stated + np.sqrt(energy(missed, weights)), radius + np.abs(missed)
    response = spectrum.response
    if subject is not None:
        response = Spectrum(subject.system, subject.delay, grid).response
        apart = response - spectrum.response
        stated, radius = stated + np.sqrt(energy(apart, weights)), radius + np.abs(apart)
    hidden = (blind.sum(axis=2) / norm).max(axis=1) * weights
    return Accuracy(
        stated=_relative(stated**2, norm),
        parametric=_relative(parametric, norm),
        unseen=_relative(unseen, norm),
        grid=grid,
        weights=weights,
        response=response,
        radius=radius,
        unresolved=unresolved,
        integrates=bool((np.abs(1 - system.poles[unresolved]) * rows < 6).any()),
        weakest=float(grid[np.searchsorted(np.cumsum(hidden), hidden.sum() / 2).clip(max=len(grid) - 1)]),
    )


def _relative(squared: Floats, norm: Floats) -> Floats:
    """Relative to the true response, which may be smaller than the estimate by the error itself."""
    share = np.nan_to_num(np.sqrt(squared / norm), nan=1e6)
    return np.clip(share / (1 - np.minimum(share, 0.5)), 1e-6, 1e6)


def _quantile_factor(changes: Complexes, weights: Floats, relative: Floats, spare: float) -> Floats:
    """The 95 % quantile of the squared error over its mean, matching an F law to its first two moments."""
    dof = np.ones(len(relative))
    # An output with under a quarter of the worst one's error cannot become the worst.
    for output in np.flatnonzero(relative >= relative.max() / 4):
        parts = (changes[:, output] * np.sqrt(weights)[:, None, None]).view(float)
        parts = parts.transpose(1, 0, 2).reshape(parts.shape[1], -1)
        hessian = parts @ parts.T
        if np.trace(hessian) > 0:
            dof[output] = 1 / np.sum((hessian / np.trace(hessian)) ** 2)
    return np.asarray(fdtri(dof, max(spare / len(dof), 1), 0.95))


def _unresolved(spectrum: Spectrum, variance: Floats, rows: float) -> Bools:
    """An integrator or an undamped mode: within the run's resolution of the circle, with a peak unknown."""
    poles = spectrum.system.poles
    near = np.abs(1 - np.abs(poles)) * rows < 3
    nearest = np.abs(spectrum.grid - np.abs(np.angle(poles))[:, None]).argmin(axis=1)
    peak = np.sum(np.abs(spectrum.response[nearest]) ** 2, axis=2)
    vague = (variance[nearest].sum(axis=2) > 0.3**2 * peak).any(axis=1)
    return np.asarray(near & (vague | (np.abs(1 - np.abs(poles)) * rows < 0.01)))


def _resolved_share(rival: Candidate, grid: Floats, rows: float) -> Floats:
    """Damps a rival's peaks that are narrower than the run resolves: their height is not from the data."""
    share = np.ones(len(grid))
    for pole in rival.system.poles[np.abs(1 - np.abs(rival.system.poles)) * rows < 1]:
        distance = np.abs(np.exp(1j * grid) - pole)
        share = np.minimum(share, distance * rows)
    return share[:, None, None]
