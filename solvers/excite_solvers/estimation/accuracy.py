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
from excite_solvers.estimation.disturbances import Separated
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.spectrum import Spectrum, energy, frequency_grid, trapezoid
from excite_solvers.estimation.structure import Candidate
from excite_solvers.schema import Complexes, Floats

# A mode goes unnoticed while its energy is under about this many variances of one coefficient of the
# flexible model, and a few more for each further channel. Twice the stated accuracy must cover it.
UNNOTICED = 16.0
UNNOTICED_PER_CHANNEL = 3.0
LONGEST_MODE = 650  # Ticks: the longest ringing, or period, that a short run must allow for.
MODE_WIDTH = 0.5  # Radians per tick. A narrower gap in the input is left to the rivals.
PARTING = 5.0  # Time constants that it takes to tell two close modes apart.
SETTLING = 3.0  # Time constants.
CYCLE = 2 * np.pi / SETTLING  # A mode that has not died away must at least have swung once.
PLAUSIBLE = 6.0  # The score by which a rival may lose and still count, though it fits worse.
UNLIKELY = 0.3  # The weight of a rival that fits better only as chance would make it.
MARGINAL = 1.5e-3  # A pole counts as on the unit circle only if it is surely this near.


@dataclass(frozen=True)
class Accuracy:
    """Relative H2 errors, by output, and the response with its error bands, in scaled units."""

    stated: Floats
    parametric: Floats  # Were the structure known to be right.
    excited: Floats  # The same, weighted toward the frequencies that the input covers.
    unseen: Floats  # What the input leaves unexplored.
    grid: Floats
    weights: Floats
    response: Complexes
    radius: Floats
    outlasted: bool  # A mode in the band has neither settled nor swung once within the run.
    marginal: bool  # A pole cannot be told from the unit circle.
    integrates: bool  # Such a pole is at 1.
    unstable: bool  # A pole is surely outside the circle.
    weakest: float  # The frequency, in radians per tick, where most could hide.


def measure(
    estimate: Estimate, own: Separated, subject: Candidate, band_hz: tuple[float, float] | None, rows: float
) -> Accuracy:
    """For a ``subject``: the estimate's own plant, or another model that it is the reference for."""
    fit, data, errors = estimate.fit, estimate.fit.data, estimate.errors
    rivals = [each for each in estimate.rivals if each.score < PLAUSIBLE or each.cost < 0]
    rivals = sorted(rivals, key=lambda each: each.score)[:6]
    low, high = (0.0, np.pi) if band_hz is None else (2 * np.pi * data.dt * edge for edge in band_hz)
    edges = [] if band_hz is None else list(np.linspace(low, min(high, np.pi), 17))
    systems = [own.system, *(each.system for each in rivals)] + [subject.system] * (
        subject.system is not own.plant
    )
    features = [subject.system.notches, *(each.poles for each in systems)]
    grid = frequency_grid(features, rows, 64 if own.system.order <= 16 else 32, edges)
    spectrum = Spectrum(own.system, data.delay, grid)
    poles, outside, std = _pole_margins(own)
    limit = np.where(np.abs(1 - poles) < 2 * MARGINAL, MARGINAL, MARGINAL / 5)  # Light damping is common.
    marginal = (np.abs(outside) < 3.5 * std + 0.01 / rows) & (np.abs(outside) + 2 * std < limit)
    unstable, width = bool((outside > 3.5 * std + 0.01 / rows).any()), min(2 * np.pi / rows, 0.5)
    if (outside > 3.5 * std + MARGINAL).any():
        # Such a plant runs under feedback, which flattens its sharpest peaks: their height is of no use.
        marginal, width = np.abs(outside) + 2 * std < 2 * MARGINAL, max(width, 8 * MARGINAL)
        marginal &= np.abs(outside) < MARGINAL
    weights = _resolved_band(grid, low, high, poles[marginal], width)
    norm = energy(spectrum.response, weights) + 1e-100

    changes = spectrum.changes(own.draws)
    variance = np.einsum("fidj,fidj->fij", changes.view(float), changes.view(float))
    variance = variance[:, :, ::2] + variance[:, :, 1::2]
    flatness = np.abs(np.einsum("fidj,fidj->fij", changes, changes)) / (variance + 1e-300)
    if errors.whiteness < LEVEL:
        variance *= errors.colour(spectrum.z)
    twins = _twins(poles, rows) * ~marginal * (not estimate.measures_state)
    sharpening = _sharpening(spectrum.z, poles[~marginal], std[~marginal], twins[~marginal])
    mean = (weights * sharpening) @ variance.sum(axis=2)
    parametric = mean * _quantile_factor(changes, weights, mean / norm, estimate.spare)
    disputed, doubt = _disagreement(rivals, spectrum, weights, rows)

    missed, blind = errors.missed(spectrum.z)
    shaping = spectrum.noise_response(fit.noise)
    blind = np.sum(np.abs(shaping) ** 2, axis=2)[:, :, None] * blind[:, None]
    hidden = _hidden(blind, grid, weights, rows) * (not estimate.measures_state)
    unseen = hidden.max(axis=0) * (1 + min(twins[poles.imag > 0].max(initial=0), 4))
    # A mode well short of being noticed is common, and adds to the error of the parameters.
    stated = np.sqrt(np.max([parametric + unseen / 3, mean + disputed, unseen], axis=0))
    # The 95 % radius is 1.73 sigma if the error fills a disc, and 1.96 if it lies along a line.
    radius = np.sqrt((3.0 + 0.84 * flatness**2) * variance + doubt)

    same = subject.system is own.system
    response = spectrum.response if same else Spectrum(subject.system, subject.delay, grid).response
    for bias in [response - spectrum.response] + [shaping @ missed] * (errors.independence < LEVEL):
        stated, radius = stated + np.sqrt(energy(bias, weights)), radius + np.abs(bias)
    covered, power = weights[:, None, None] / (blind + 1e-100), np.abs(spectrum.response) ** 2 + 1e-100
    settling = SETTLING if len(data.starts) == 1 else SETTLING / 2  # Several starts show more of a slow mode.
    slow = poles[~marginal]
    unsettled = (np.abs(1 - np.abs(slow)) * rows < settling) & (np.abs(1 - slow) * rows < CYCLE * settling)
    return Accuracy(
        stated=_relative(stated**2, norm),
        parametric=_relative(parametric, norm),
        excited=_relative(*(np.sum(covered * each, axis=(0, 2)) for each in (4 * variance, power))),
        unseen=_relative(unseen, norm),
        grid=grid,
        weights=weights,
        response=response,
        radius=radius,
        outlasted=bool(unsettled.any() and low * rows < settling),
        marginal=bool(marginal.any()),
        unstable=unstable,
        integrates=bool((np.abs(1 - poles[marginal]) < 2 * MARGINAL).any()),
        weakest=float(grid[((blind.max(axis=2) / norm).max(axis=1) * (weights > 0)).argmax()]),
    )


def _resolved_band(grid: Floats, low: float, high: float, marginal: Complexes, width: float) -> Floats:
    """Weights that integrate over the band, less what the run cannot resolve next to a marginal pole."""
    whole = trapezoid(grid, low, high)
    near = np.abs(grid[:, None] - np.abs(np.angle(marginal))) < width
    weights = whole * ~near.any(axis=1)
    return np.asarray(weights if weights.any() else whole + 1e-300)


def _disagreement(
    rivals: list[Candidate], spectrum: Spectrum, weights: Floats, rows: float
) -> tuple[Floats, Floats]:
    """The largest squared distance to a rival, less for an unlikely one: by output, and entry by entry."""
    disputed, doubt = np.zeros(spectrum.system.outputs), np.zeros(spectrum.response.shape)
    for rival in rivals:
        apart = Spectrum(rival.system, rival.delay, spectrum.grid).response - spectrum.response
        apart = apart * _resolved_share(rival, spectrum.grid, rows)
        belief = np.exp(-max(rival.score, 0) / 4)
        disputed = np.maximum(disputed, np.clip(2 * belief, UNLIKELY, 1) * energy(apart, weights))
        doubt = np.maximum(doubt, belief**2 * np.abs(apart) ** 2)
    return disputed, doubt


def _hidden(blind: Floats, grid: Floats, weights: Floats, rows: float) -> Floats:
    """A quarter of the energy that one more mode could have unnoticed, by its frequency and by output."""
    _, outputs, inputs = blind.shape
    weights = weights * (grid >= min(4 * np.pi / rows, grid[weights > 0][-1]))
    around = (np.abs(grid[weights > 0, None] - grid) <= MODE_WIDTH / 2) * weights
    local = np.tensordot(around / around.sum(axis=1, keepdims=True), blind, 1).max(axis=2)
    unnoticed = UNNOTICED + UNNOTICED_PER_CHANNEL * (inputs + outputs - 2)
    # A run shows a part of a ringing mode's energy, and far less of a swing longer than the run: offset and
    # initial state explain most of that away.
    slow = grid[weights > 0, None] < MODE_WIDTH / 2
    shortfall = 1 + LONGEST_MODE / rows + slow * (LONGEST_MODE / rows) ** 3
    return np.asarray(unnoticed / 2**2 * np.pi * local * shortfall)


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


def _pole_margins(own: Separated) -> tuple[Complexes, Floats, Floats]:
    """The driven poles near the unit circle, how far outside it each is, and the standard error of that."""
    n, (poles, right) = own.system.order, np.linalg.eig(own.system.A)
    near = np.abs(poles) > 0.9
    near[np.abs(poles - own.undriven[:, None]).argmin(axis=1)] = False
    left = np.linalg.pinv(right)[near] * (np.abs(poles[near]) / poles[near])[:, None]
    moves = np.sum((left @ own.draws[:, :n, :n]) * right.T[near], axis=2).real
    return poles[near].astype(complex), np.abs(poles[near]) - 1, np.linalg.norm(moves, axis=0)


def _sharpening(z: Complexes, poles: Complexes, std: Floats, twins: Floats) -> Floats:
    """By frequency: how much larger than linear the error is if a pole is nearer the circle, or is two."""
    distance = np.abs(1 - np.abs(poles)) + 1e-12
    nearer = np.maximum(1 - 1.5 * std / distance, 0.05)
    reach = np.minimum(2 * (distance / np.abs(z[:, None] - poles)) ** 2, 1)
    return np.asarray(1 + (reach * (2 / (nearer * (1 + nearer)) + twins - 1)).max(axis=1, initial=0))


def _twins(poles: Complexes, rows: float) -> Floats:
    """The share by which each mode adds to the doubt, as the run may be too short to part it from a twin."""
    return np.asarray(np.minimum((PARTING / (np.abs(1 - np.abs(poles)) * rows + 1e-9)) ** 2, 8))


def _resolved_share(rival: Candidate, grid: Floats, rows: float) -> Floats:
    """Damps a rival's peaks that are narrower than the run resolves: their height is not from the data."""
    share = np.ones(len(grid))
    for pole in rival.system.poles[np.abs(1 - np.abs(rival.system.poles)) * rows < 1]:
        distance = np.abs(np.exp(1j * grid) - pole)
        share = np.minimum(share, distance * rows)
    return share[:, None, None]
