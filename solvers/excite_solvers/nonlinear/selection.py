"""EDMD's parameters, and the choice of whatever they leave open."""

from __future__ import annotations

from contextlib import suppress
from math import comb
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from excite_solvers.errors import InvalidInputError, NotIdentifiableError
from excite_solvers.nonlinear.lifting import FOLDS, Design, Lifting, Series, Trial, cross_validate
from excite_solvers.registry import report_progress
from excite_solvers.schema import Floats, Ints, Strict
from excite_solvers.switched.signals import Signals

_SEARCHED_TERMS = 130  # The search looks no further than this many nonlinear terms.
_SEARCHED_ROWS = 5000
_DELAYS = (2, 3, 5, 8, 13, 20)
_RIDGES = (0.0, 1e-4, 1e-2, 0.1, 1.0)


class EdmdParams(Strict):
    delays: int | None = Field(
        default=None, ge=1, le=100, description="Outputs in the state, from this tick back. Default: chosen."
    )
    dictionary: Literal["auto", "linear", "polynomial", "rbf"] = Field(
        default="auto", description="The observables beside the state itself."
    )
    degree: int | None = Field(default=None, ge=1, le=9, description="Of the polynomial. Default: chosen.")
    centers: int | None = Field(default=None, ge=2, le=500, description="Bumps of rbf. Default: chosen.")
    terms: list[list[Annotated[int, Field(ge=0, le=9)]]] | None = Field(
        default=None,
        min_length=1,
        max_length=500,
        description="Your own monomials: each row holds the exponents of (y[k], .., u[k-1], .., u[k]), and "
        "may end early.",
    )
    ridge: float | None = Field(
        default=None, ge=0, le=1e6, description="Shrinks the nonlinear terms. Default: chosen."
    )

    @model_validator(mode="after")
    def _one_dictionary(self) -> EdmdParams:
        if len(self._named()) > 1:
            raise ValueError("degree is for polynomial, centers for rbf and terms for neither; give one")
        if any(sum(term) < 2 for term in self.terms or []):
            raise ValueError("the constant and the linear terms are always there; leave them out of terms")
        return self

    def _named(self) -> set[str]:
        implied = {"polynomial": self.degree, "rbf": self.centers, "custom": self.terms, self.dictionary: 1}
        return {name for name, given in implied.items() if given is not None} - {"auto"}

    def dictionaries(self) -> set[str]:
        return self._named() or {"linear", "polynomial", "rbf"}


def nonlinear_monomials(variables: int, degree: int) -> int:
    return comb(variables + degree, degree) - variables - 1


class Choice(NamedTuple):
    series: Series
    design: Design
    ridge: float
    horizon: int
    fit: Floats


def choose(signals: Signals, params: EdmdParams) -> Choice:
    """The design and ridge. Plateaus at an output's extremes are saturation, if stopping there helps."""
    stops = np.array([_plateaus(column) for column in signals.values[:, : signals.outputs].T]).T
    if np.isfinite(stops).any():
        with suppress(NotIdentifiableError):
            choice, rows = _search(Series(signals, stops), params)
            lifting = Lifting.of(choice.series, choice.design, rows)
            stopped, free = (
                cross_validate(lifting, rows, (choice.ridge,), stops=on).mean_squares[0, -1]
                for on in (True, False)
            )
            if stopped < 0.9 * free:
                return choice
    return _search(Series(signals, np.full_like(stops, np.nan)), params)[0]


def _plateaus(column: Floats) -> list[float]:
    """The lowest and the highest value, each NaN unless it is far more common than those next to it."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    return [
        values[end] if len(values) > 10 and counts[end] >= max(5, 2 * counts[inner].max()) else np.nan
        for end, inner in ((0, slice(1, 4)), (-1, slice(-4, -1)))
    ]


def _search(series: Series, params: EdmdParams) -> tuple[Choice, Ints]:
    """The simplest design whose held-out error is as low as any, and the rows that judged it."""
    channels = len(series.signals.names)
    steps = len(series.rows(1))
    delays = [params.delays or 1]
    if params.delays is None and params.terms is None:
        # A longer state must leave enough of the record, and enough equations for each of its entries.
        delays += [n for n in _DELAYS if len(series.rows(n)) >= max(steps / 3, 8 * n * channels)]
        delays = [n for n in delays if n == 1 or n * channels <= _SEARCHED_TERMS]
    rows = _excerpt(series.rows(delays[-1]))
    trials: list[Trial] = []
    designs = [design for count in delays for design in _designs(params, count, channels)]
    for done, design in enumerate(designs):
        report_progress(0.9 * done / len(designs))
        if len(rows) < 2 * FOLDS:
            break
        lifting = Lifting.of(series, design, rows)
        if len(rows) < (3 if trials else 1.25) * lifting.width:
            continue
        ridges = _RIDGES if lifting.terms.size else (0.0,)
        trials.append(cross_validate(lifting, rows, ridges if params.ridge is None else (params.ridge,)))
        if trials[-1].mean_squares[:, :3].max(axis=1).min() < 1e-16:
            break
    if not trials:
        raise NotIdentifiableError(
            f"{len(rows)} complete steps are too few for this dictionary. Record longer, or use fewer "
            "delays or terms."
        )
    count = _predictable(trials)
    # Differences below this are chance.
    good = min(trial.losses(count).min() for trial in trials) + min(0.05, len(rows) ** -0.5)
    best = min(
        (trial for trial in trials if trial.losses(count).min() <= good), key=lambda trial: trial.width
    )
    ridge = int(best.losses(count).argmin())
    return Choice(
        series, best.design, best.ridges[ridge], best.horizons[count - 1], best.fits[ridge, count - 1]
    ), rows


def _predictable(trials: list[Trial]) -> int:
    """How many of the horizons to judge by.

    Further ahead than an unstable or chaotic plant can be predicted, a wrong model that decays would win.
    """
    errors = np.array([trial.mean_squares.min(axis=0) for trial in trials])
    plainest = [trial.design.dictionary == trials[0].design.dictionary for trial in trials]
    lost = (errors[plainest].min(axis=0) > 0.7) & (errors.min(axis=0) > 0.1) & (trials[0].horizons > 4)
    return int(np.append(lost, True).argmax())


def _excerpt(rows: Ints) -> Ints:
    if len(rows) <= _SEARCHED_ROWS:
        return rows
    length = _SEARCHED_ROWS // FOLDS
    return np.concatenate([part[:length] for part in np.array_split(rows, FOLDS)])


def _designs(params: EdmdParams, delays: int, channels: int) -> list[Design]:
    if params.terms is not None:
        variables = delays * channels
        if max(map(len, params.terms)) > variables:
            raise InvalidInputError(f"A row of terms has at most {variables} exponents here. Raise delays.")
        terms = tuple((*term, *[0] * (variables - len(term))) for term in params.terms)
        return [Design("custom", delays, terms=terms)]
    kinds = params.dictionaries()
    designs = [Design("linear", delays)] if "linear" in kinds or params.degree == 1 else []
    depths = sorted({1, min(2, delays), min(3, delays)})
    if "polynomial" in kinds and params.degree != 1:
        for degree in [params.degree] if params.degree else [2, 3, 4, 5]:
            for depth in depths:
                asked = depth == 1 and (params.degree or (degree == 2 and params.dictionary == "polynomial"))
                if asked or nonlinear_monomials(depth * channels, degree) <= _SEARCHED_TERMS:
                    designs.append(Design("polynomial", delays, depth, degree))
    if "rbf" in kinds:
        designs += [Design("rbf", delays, depth, params.centers or 20 * depth) for depth in depths]
    return designs
