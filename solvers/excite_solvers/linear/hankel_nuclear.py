"""Markov parameters with a penalty on the nuclear norm of their Hankel matrix."""

from __future__ import annotations

import numpy as np
from pydantic import Field

from excite_solvers.estimation.data import Data
from excite_solvers.estimation.finish import Realisation, linear_limit
from excite_solvers.linear.markov import MarkovParams, Regression, too_many_lags
from excite_solvers.linear.nuclear_admm import Hankel, minimise_nuclear, noise_weight
from excite_solvers.linear.realisation import finished
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method
from excite_solvers.results import Finding
from excite_solvers.results.linear import LinearResult


class Params(MarkovParams):
    """Parameters of ``hankel_nuclear``."""

    penalty: float = Field(
        default=1.0,
        gt=0,
        le=1e6,
        description="lambda, as a multiple of the level that noise alone overcomes one time in ten.",
    )
    refit: bool = Field(default=True, description="Solve again, without shrinking the modes found.")


def realise(data: Data, params: Params) -> Realisation:
    regression = Regression.of(data, params, columns=240, regularised=True)
    # Each output is counted in units of its own noise.
    noise = np.maximum(regression.least_squares()[1], 1e-5)
    gram, cross = regression.gram, regression.cross / noise
    hankel = Hankel(regression.lags, regression.channels, len(noise))
    weight = params.penalty * noise_weight(gram, hankel, np.random.default_rng(0))
    energy = float(np.diag(regression.energy) @ noise**-2)
    fit = minimise_nuclear(gram, cross, energy, hankel, weight)
    if params.refit and fit.rank:
        # A linear term cancels the penalty's pull on the modes that survived it.
        left, _, right = np.linalg.svd(hankel(fit.theta), full_matrices=False)
        relief = weight * hankel.adjoint(left[:, : fit.rank] @ right[: fit.rank])
        fit = minimise_nuclear(gram, cross + relief, energy, hankel, weight)
    system = regression.realise(fit.theta * noise, params.order)
    message = "ADMM stopped at its limit of steps, short of the optimum. Ask for fewer lags."
    return Realisation(
        system.A,
        system.B,
        system.C,
        system.D,
        findings=() if fit.converged else (Finding(code="not_converged", message=message),),
        details=regression.details | {"lambda": weight, "rank": fit.rank},
    )


def _limit(shape: Shape, params: Params) -> str | None:
    return linear_limit(shape, params) or too_many_lags(shape, params, columns=1000)


@batch_method("hankel_nuclear", params=Params, limit=_limit)
def hankel_nuclear(record: Record, params: Params) -> LinearResult:
    """Impulse response of low order, by a nuclear-norm penalty on its Hankel matrix.

    Minimises ``|Y - F theta|^2 / 2 + lambda |H(theta)|_*`` by ADMM, where ``F`` holds lagged signals and
    ``H`` is the block Hankel matrix of the Markov parameters ``theta`` (Sznaier, Control oriented learning
    in the era of big data, equation 9). Ho's realisation then gives the states.

    The penalty drops modes near the noise level, and without ``refit`` it lowers the gain. Stability is
    not enforced.
    """
    return finished(record, lambda data: realise(data, params), params)
