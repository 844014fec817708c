"""Markov parameters under a stable spline prior."""

from __future__ import annotations

from pydantic import Field

from excite_solvers.estimation.data import Data
from excite_solvers.estimation.finish import Realisation, linear_limit
from excite_solvers.linear.markov import MarkovParams, Regression, too_many_lags
from excite_solvers.linear.realisation import finished
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method
from excite_solvers.results.linear import LinearResult


class Params(MarkovParams):
    """Parameters of ``kernel``."""

    eigenfunctions: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        description="Use a dictionary of this many of the kernel's eigenfunctions. It takes hundreds to "
        "come within a few per cent of the kernel itself, which is the default.",
    )


def realise(data: Data, params: Params) -> Realisation:
    regression = Regression.of(data, params, columns=240, regularised=True)
    theta, alpha = regression.under_stable_spline(params.eigenfunctions)
    system, details = regression.realise(theta, params.order), regression.details | {"alpha": alpha}
    return Realisation(system.A, system.B, system.C, system.D, details=details)


def _limit(shape: Shape, params: Params) -> str | None:
    return linear_limit(shape, params) or too_many_lags(shape, params, columns=1000)


@batch_method("kernel", params=Params, limit=_limit)
def kernel(record: Record, params: Params) -> LinearResult:
    """Impulse response under a stable spline prior, tuned by marginal likelihood.

    For each output, minimises ``|y - F theta|^2 + s2 theta' P^-1 theta``, where ``F`` holds lagged signals
    and ``P[i, j] = c alpha^max(i, j)`` with a ``c`` for each channel (Sznaier, Control oriented learning in
    the era of big data, sections II-C and II-D). Ho's realisation then gives the states.

    It suits short, noisy or narrow-band records. The prior favours smooth decay: it rounds off sharp
    resonances, and fills bands that the input never reached with a guess.
    """
    return finished(record, lambda data: realise(data, params), params)
