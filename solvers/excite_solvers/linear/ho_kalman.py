"""Markov parameters by least squares, then Ho's realisation."""

from __future__ import annotations

from excite_solvers.estimation.data import Data
from excite_solvers.estimation.finish import Realisation, linear_limit
from excite_solvers.linear.markov import MarkovParams, Regression, too_many_lags
from excite_solvers.linear.realisation import finished
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method
from excite_solvers.results.linear import LinearResult


class Params(MarkovParams):
    """Parameters of ``ho_kalman``."""


def realise(data: Data, params: Params) -> Realisation:
    regression = Regression.of(data, params, columns=480)
    system = regression.realise(regression.least_squares()[0], params.order)
    return Realisation(system.A, system.B, system.C, system.D, details=regression.details)


def _limit(shape: Shape, params: Params) -> str | None:
    return linear_limit(shape, params) or too_many_lags(shape, params)


@batch_method("ho_kalman", params=Params, limit=_limit)
def ho_kalman(record: Record, params: Params) -> LinearResult:
    """Markov parameters by least squares, then Ho's realisation.

    Minimises ``sum |y[t] - sum_k G_k u[t - k]|^2`` over the (outputs, inputs) matrices ``G_k``, from one
    trajectory or from roll-outs, and factors their Hankel matrix (Sznaier, Control oriented learning in the
    era of big data, section II-A). Where it fits better, past outputs join the regression: see ``form``.

    Nothing regularises the estimate, so on short or narrow-band records prefer ``kernel`` or ``pem``.
    Stability is not enforced. ``form="impulse"`` is biased under feedback, and for a response that
    outlasts ``lags``.
    """
    return finished(record, lambda data: realise(data, params), params)
