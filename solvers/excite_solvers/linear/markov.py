"""The regression for Markov parameters that ``ho_kalman``, ``kernel`` and ``hankel_nuclear`` share.

The ``impulse`` form is the survey's: the output on past inputs. It needs a response that dies out within
the lags, and an open loop. The ``predictor`` form adds past outputs, so that its coefficients are the Markov
parameters of the plant's observer, from which the plant's follow by division. It also serves slow and
unstable plants, short runs and closed loops.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.linalg import solve_triangular

from excite_solvers.estimation.data import Data
from excite_solvers.estimation.system import System
from excite_solvers.linear.realisation import (
    HIGHEST_SIMULATED_ORDER,
    RegressionParams,
    best_in_simulation,
    best_in_windows,
    ho_realisations,
)
from excite_solvers.linear.stable_spline import fit_stable_spline
from excite_solvers.linear.windows import Survey, Windows, regress, root
from excite_solvers.registry import Shape
from excite_solvers.schema import Complexes, Floats

MAX_COLUMNS = 2000
_HANKEL_SIDE = 120


class MarkovParams(RegressionParams):
    lags: int | None = Field(default=None, ge=1, description="Markov parameters to fit. Default: chosen.")
    form: Literal["auto", "impulse", "predictor"] = Field(
        default="auto",
        description="impulse: regress on past inputs. predictor: on past outputs too. auto: the better fit.",
    )
    from_rest: bool = Field(
        default=False, description="Every run is a roll-out from u = y = 0, so its first rows count too."
    )


def too_many_lags(shape: Shape, params: MarkovParams, columns: int = MAX_COLUMNS) -> str | None:
    most = columns // (shape.inputs + shape.outputs)
    if (params.lags or 0) > most:
        return f"With these channels, lags is at most {most}. For a slow plant use atomic or pem."
    return None


@dataclass(frozen=True)
class Regression:
    """``Y = F theta + e`` as ``gram = F'F``, ``cross = F'Y`` and ``energy = Y'Y``.

    The columns of ``F`` go lag by lag from 1. The constant and any feed-through are eliminated.
    """

    survey: Survey
    windows: Windows
    predictor: bool
    gram: Floats
    cross: Floats
    energy: Floats
    on_direct: Floats  # The coefficients of [F, Y] on the inputs that feed through.

    @classmethod
    def of(cls, data: Data, params: MarkovParams, columns: int, regularised: bool = False) -> Regression:
        """Choose the form and lags within about ``columns``. A regulariser can afford more of them."""
        least = -(-(params.order or 1) // len(data.outputs))
        survey = Survey.of(data, columns, params.lags or least, 1.5 if regularised else 3, params.from_rest)
        longest = survey.windows(params.lags) if params.lags else survey.longest
        (taps, by_inputs), (memory, by_both) = (
            longest.best_lags(with_outputs=both, direct=survey.direct) for both in (False, True)
        )
        needed = least + -(-(params.order or 1) // len(data.inputs))
        suits = by_inputs < by_both and not survey.feedback and needed <= longest.lags
        predictor = not suits if params.form == "auto" else params.form == "predictor"
        lags = max(memory, least) if predictor else max(taps, needed, 2)
        lags = max(lags, min(longest.lags, (3 * lags // 2 + 2) if regularised else lags + (not predictor)))
        windows = survey.windows(params.lags or lags)
        past = (windows.both_at if predictor else windows.u_at)(range(1, windows.lags + 1))
        direct = windows.u_at([0])[survey.direct]
        joint = windows.block(direct, past, windows.y_at([0]))
        on_direct, left = regress(joint, len(direct))
        joint, n = left @ left.T, len(past)
        return cls(survey, windows, predictor, joint[:n, :n], joint[:n, n:], joint[n:, n:], on_direct)

    @property
    def lags(self) -> int:
        return self.windows.lags

    @property
    def channels(self) -> int:
        return len(self.gram) // self.lags

    @property
    def details(self) -> dict[str, float]:
        return {"input_lags": self.lags, "output_lags": self.lags * self.predictor}

    def least_squares(self) -> tuple[Floats, Floats]:
        """``theta``, and the standard deviation of each output's noise."""
        joint = np.block([[self.gram, self.cross], [self.cross.T, self.energy]])
        theta, left = regress(joint, len(self.gram))
        return theta.T, np.linalg.norm(left, axis=1) / np.sqrt(max(self.windows.rows - len(theta.T) - 1, 1))

    def under_stable_spline(self, eigenfunctions: int | None = None) -> tuple[Floats, float]:
        """``theta``, and the slowest decay ``alpha`` among the outputs' priors."""
        fits = [
            fit_stable_spline(self.gram, cross, energy, self.windows.rows, self.channels, eigenfunctions)
            for cross, energy in zip(self.cross.T, np.diag(self.energy), strict=True)
        ]
        return np.column_stack([fit.theta.ravel() for fit in fits]), max(fit.alpha for fit in fits)

    def markov(self, theta: Floats, count: int) -> Floats:
        """The first Markov parameters of the plant that ``theta`` describes: (count, outputs, inputs)."""
        numerator, feedback = self._polynomials(theta)
        lags, p, m = len(feedback), *numerator.shape[1:]
        markov = np.zeros((lags + max(count, lags + 1), p, m))
        markov[lags : 2 * lags + 1] = numerator
        oldest_first = np.hstack(list(feedback[::-1]))
        for k in range(1, count if self.predictor else 0):
            markov[lags + k] += (oldest_first @ markov[k : lags + k].reshape(-1, m)).clip(-1e100, 1e100)
        return markov[lags : lags + count]

    def response(self, theta: Floats, angles: Floats) -> Complexes:
        numerator, feedback = self._polynomials(theta)
        shifts = np.exp(-1j * np.outer(angles, np.arange(self.lags + 1)))
        denominator = np.eye(self.windows.outputs) - np.tensordot(shifts[:, 1:], feedback, 1)
        return np.linalg.solve(denominator, np.tensordot(shifts, numerator, 1)).astype(complex)

    def _polynomials(self, theta: Floats) -> tuple[Floats, Floats]:
        """The coefficients of the inputs from lag 0, and of the outputs from lag 1."""
        m, p = self.windows.inputs, self.windows.outputs
        taps = theta.reshape(self.lags, self.channels, p).transpose(0, 2, 1)
        direct = np.zeros((1, p, m))
        direct[0][:, self.survey.direct] = self.on_direct[-p:] - theta.T @ self.on_direct[:-p]
        feedback = taps[..., m:] if self.predictor else np.zeros((self.lags, p, p))
        return np.concatenate([direct, taps[..., :m]]), feedback

    def realise(self, theta: Floats, order: int | None) -> System:
        """Ho's realisation of the plant that ``theta`` describes."""
        m, p, count = self.windows.inputs, self.windows.outputs, max(self.lags, 2)
        if self.predictor:
            reach = min(max(4 * self.lags, 40), _HANKEL_SIDE // m + _HANKEL_SIDE // p)
            count = max(count, reach, 2 * (order or 1))
        markov, half = self.markov(theta, count + 1), count // 2
        # A growing response is levelled first, or its end would swamp its beginning.
        early, late = (np.abs(part).max() + 1e-100 for part in (markov[1 : half + 1], markov[half + 1 :]))
        growth = max(1.0, float(late / early) ** (1 / half)) if self.predictor else 1.0
        markov /= growth ** np.arange(count + 1)[:, None, None]
        scoring = self.survey.windows(min(self.survey.longest.lags, max(self.survey.memory, 4)))
        shrunk = ho_realisations(markov, self._input_weight)

        def of_order(order: int) -> System:
            system = shrunk(order)
            system.theta[:order] *= growth
            return system

        highest = count * m * p // (m + p) or 1
        orders = [order] if order else range(1, min(highest, HIGHEST_SIMULATED_ORDER) + 1)
        if simulated := best_in_simulation(map(of_order, orders), self.survey):
            return simulated
        return of_order(order) if order else best_in_windows(of_order, highest, scoring)

    def _input_weight(self, columns: int) -> Floats:
        """A root of the covariance of that many past inputs. Without it, states go to the noise in bands
        that the input hardly reached."""
        longest, m = self.survey.longest, self.windows.inputs
        known = min(columns, longest.lags + 1)
        whiten = np.linalg.inv(
            root(longest.block(longest.u_at(range(known))) / longest.rows + 1e-4 * np.eye(known * m))
        )
        extended = np.zeros((columns * m, columns * m))
        extended[: known * m, : known * m] = whiten
        for at in range(known * m, columns * m, m):  # Beyond the windows, continue their autoregression.
            extended[at : at + m, at + m - known * m : at + m] = whiten[-m:]
        return solve_triangular(extended, np.eye(len(extended)), lower=True)
