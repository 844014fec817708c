"""What ``atomic`` and ``interpolation`` share: a first look at the plant, and the way from a large stable
model to a small one that fits the record."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from excite_solvers.errors import SolverError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.excitation import thinly_excited
from excite_solvers.estimation.identify import identify
from excite_solvers.estimation.likelihood import Fit
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.structure import Family
from excite_solvers.estimation.system import System
from excite_solvers.linear import subspace
from excite_solvers.linear.realisation import (
    HIGHEST_CHOSEN_ORDER,
    NARROW_BAND_PRICE,
    simplest,
)
from excite_solvers.linear.refit import fitted, on_all_rows, residuals
from excite_solvers.linear.windows import Signals, Survey

SEARCH_ROWS = 30_000


def slowest_pole(data: Data) -> float:
    """No record tells a pole beyond this one from an integrator."""
    return 1 - 1e-3 / data.rows


def stable_pilot(data: Data) -> tuple[Survey, System]:
    """A subspace estimate, or under a thin input the likeliest, with its poles drawn inside the unit circle.

    Refuses an unstable plant.
    """
    survey = subspace.survey_for(data, subspace.Params())
    system = None if thinly_excited(data) else subspace.identify(survey, subspace.Params())[0]
    if system is None or system.radius > 1 + 3 / data.rows:
        question = Question(delay=tuple(data.delay), feedthrough=None)
        if surely_unstable(estimate := identify(data.liveliest(SEARCH_ROWS), question)[0]):
            raise UnstablePlantError(
                f"The plant is unstable, with a pole of size {estimate.fit.system.radius:.4g}, and this "
                "method gives only stable models. Use auto, pem or subspace."
            )
        system = system or estimate.fit.system
    return survey, within(system, slowest_pole(data))


def surely_unstable(estimate: Estimate) -> bool:
    """Whether a pole lies three standard errors outside the unit circle, and grows within the record."""
    system, n = estimate.fit.system, estimate.fit.system.order
    moved = np.abs(np.linalg.eigvals(system.A + 1e-3 * estimate.draws[:, :n, :n])).max(axis=1)
    error = 1e3 * np.linalg.norm(moved - system.radius)
    return bool(system.radius - 1 > 3 * max(error, 1 / estimate.fit.data.rows))


class UnstablePlantError(SolverError):
    """A method for stable plants was given an unstable one."""

    code = "unstable_plant"


def within(system: System, radius: float) -> System:
    """The same model, with each pole beyond ``radius`` moved straight in to it."""
    if system.radius <= radius:
        return system
    poles, modes = np.linalg.eig(system.A)
    moved = system.copy()
    moved.A[:] = (modes * (poles * radius / np.maximum(np.abs(poles), radius)) @ np.linalg.pinv(modes)).real
    moved.A[:] *= min(1.0, radius / np.abs(np.linalg.eigvals(moved.A)).max())  # Rounding, at a repeated pole.
    return moved


def reduced(
    of_order: Callable[[int], System],
    highest: int,
    data: Data,
    survey: Survey,
    order: int | None,
    radius: float | None,
    refine_poles: bool = True,
) -> System:
    """The truncation that the record supports, refined on it if asked, with its poles within ``radius``."""
    radius = radius or slowest_pole(data)
    part = data.liveliest(SEARCH_ROWS)
    family = Family(survey.direct, noise_model=survey.feedback)  # Feedback biases the simulation error.

    def polished(system: System, rows: Data, family: Family, must_beat: float = np.inf) -> Fit:
        fit = fitted(system, rows, family, 0 if refine_poles else system.constant, must_beat)
        if fit.system.radius > radius:
            return fitted(within(fit.system, radius), rows, family, system.order)
        return fit

    def start(states: int) -> System:
        """With ``B`` right for the poles, the descent is far less often led astray."""
        system = of_order(states)
        return fitted(system, part, Family(survey.direct), states).system if refine_poles else system

    def scored() -> Iterator[tuple[int, float]]:
        least = np.inf
        # Each run's initial state is fitted too, and in short runs that alone could explain everything.
        room = part.counts.sum() / len(part.segments) / 3
        for states in range(1, max(int(min(highest, room, HIGHEST_CHOSEN_ORDER)), 1) + 1):
            fit = polished(start(states), part, family, least - 10)
            least, found[states] = min(least, fit.cost), fit.system
            if survey.narrow_band:
                yield states, fit.cost + states * NARROW_BAND_PRICE * part.counts.sum()
            else:
                yield states, _whitened_cost(fit) + states * len(part.segments)

    found: dict[int, System] = {}
    order = order or simplest(scored(), part.rows, survey.longest.channels)
    fit = polished(found.get(order) or start(order), part, family)
    if not refine_poles:
        return fit.system
    # Noise that enters through the plant's own states is better filtered out than averaged out.
    if not family.noise_model and (white := _whitened_cost(fit)) < fit.cost - 30:
        filtering = family._replace(noise_model=True)
        if (filtered := polished(fit.system, part, filtering)).cost < white:
            fit, family = filtered, filtering
    return fit.system if part is data else on_all_rows(fit, data, family, radius)


def _whitened_cost(fit: Fit) -> float:
    """-2 log likelihood with an autoregression for the noise, whose colour would otherwise buy states."""
    if not np.isfinite(fit.cost):
        return np.inf
    errors = Signals(residuals(fit), fit.data.segments, inputs=0)
    lags = errors.most_lags(6, rows_per_column=10)
    # In short runs, fitting the initial states colours the errors by itself.
    if lags == 0 or errors.count(0) < 60 * len(errors.spans):
        return fit.cost
    windows = errors.windows(lags)
    return fit.cost + windows.best_lags(with_outputs=True)[1] - windows.best_lags(with_outputs=False)[1]
