"""What ``atomic`` and ``interpolation`` share: a first look at the plant, and the way from a large stable
model to a small one that fits the record."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from excite_solvers.errors import SolverError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.likelihood import Fit, evaluate, refine
from excite_solvers.estimation.search import Family, started
from excite_solvers.estimation.system import Chart, System
from excite_solvers.linear import subspace
from excite_solvers.linear.realisation import HIGHEST_CHOSEN_ORDER, markov_parameters, simplest
from excite_solvers.linear.windows import Signals, Survey
from excite_solvers.schema import Floats

SEARCH_ROWS = 30_000


def slowest_pole(data: Data) -> float:
    """No record tells a pole beyond this one from an integrator."""
    return 1 - min(0.1 / data.rows, 1e-3)


def stable_pilot(data: Data) -> tuple[Survey, System]:
    """A subspace estimate, with its poles drawn inside the unit circle. Refuses an unstable plant."""
    survey = subspace.survey_for(data, subspace.Params())
    system = subspace.identify(survey, subspace.Params())[0]
    stable = within(system, slowest_pole(data))
    if system.radius > 1 + 10 / data.rows:
        windows = survey.longest.latest(min(survey.longest.lags, survey.memory + 4))
        free, bound = (windows.misfit(markov_parameters(each, windows.lags + 1)) for each in (system, stable))
        if bound - free > (12 if survey.feedback else 30 + 0.1 * windows.rows):
            raise UnstablePlantError(
                f"The plant is unstable, with a pole of modulus {system.radius:.4g}, and this method gives "
                "only stable models. Use auto, pem or subspace."
            )
    return survey, stable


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


def fitted(system: System, data: Data, family: Family, first_column: int, must_beat: float = np.inf) -> Fit:
    """The most likely model that differs only in the columns of ``theta`` from ``first_column`` on."""
    noise = np.eye(system.outputs)
    fit = started(system, data, noise, bool(family.noise_model)) or evaluate(system.with_gain(0), data, noise)

    def charted(fit: Fit) -> tuple[Fit, Chart]:
        fit, chart = family.charted(fit)
        return fit, chart.only(chart.columns >= first_column)

    return refine(
        fit,
        charted,
        steps=3 if first_column and not family.noise_model else 40,
        tolerance=0.1,
        must_beat=must_beat,
    )


def residuals(fit: Fit) -> Floats:
    """What the fit leaves of each output; zero where it is missing."""
    return np.where(fit.data.covered[:, None], np.nan_to_num(fit.data.y - fit.prediction), 0)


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

    def scored() -> Iterator[tuple[int, float]]:
        least = np.inf
        for states in range(1, min(max(highest, 1), HIGHEST_CHOSEN_ORDER) + 1):
            fit = polished(of_order(states), part, family, least - 10)
            least, found[states] = min(least, fit.cost), fit.system
            yield states, _whitened_cost(fit)

    found: dict[int, System] = {}
    order = order or simplest(scored(), part.rows, survey.longest.channels)
    fit = polished(found.get(order) or of_order(order), part, family)
    if not refine_poles:
        return fit.system
    # Noise that enters through the plant's own states is better filtered out than averaged out.
    if not family.noise_model and (white := _whitened_cost(fit)) < fit.cost - 30:
        filtering = family._replace(noise_model=True)
        if (filtered := polished(fit.system, part, filtering)).cost < white:
            fit, family = filtered, filtering
    return fit.system if part is data else polished(fit.system, data, family).system


def _whitened_cost(fit: Fit) -> float:
    """-2 log likelihood with an autoregression for the noise, whose colour would otherwise buy states."""
    if not np.isfinite(fit.cost):
        return np.inf
    errors = Signals(residuals(fit), fit.data.segments, inputs=0)
    lags = errors.most_lags(6, rows_per_column=10)
    if lags == 0:
        return fit.cost
    windows = errors.windows(lags)
    return fit.cost + windows.best_lags(with_outputs=True)[1] - windows.best_lags(with_outputs=False)[1]
