"""Model structures: which may be chosen, what fitting one takes, and how they are compared."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from excite_solvers.estimation.likelihood import Fit
from excite_solvers.estimation.start_price import masked_price
from excite_solvers.estimation.system import Chart, System, minimal_chart
from excite_solvers.schema import Bools, Floats, Ints

EARLY_ROWS = 24
# Multiplications that one search may spend, a few seconds' worth. Counted, not timed, so that runs repeat.
EFFORT = 1.5e10


class Candidate(NamedTuple):
    """A fit without its bulk."""

    system: System
    delay: Ints
    noise: Floats
    cost: float = np.inf
    score: float = np.inf


class Family(NamedTuple):
    """The models to choose among. None leaves a choice to the data."""

    direct: Bools  # The inputs with feedthrough.
    order: int | None = None
    delay: Ints | None = None
    noise_model: bool | None = None
    least_order: int = 1
    effort: float = EFFORT

    def charted(self, fit: Fit) -> tuple[Fit, Chart]:
        fit = fit.transformed(*fit.system.normalising())
        return fit, minimal_chart(fit.system, bool(fit.system.K.any()), self.direct & (fit.data.delay == 0))


def work_per_row(system: System) -> float:
    """Roughly the multiplications of one Gauss-Newton step, with the fixed cost of a row."""
    n, m, p = system.order, system.inputs, system.outputs
    return 1500 + (n * (m + 2 * p) + p + 2 * n) * ((n + p) * (n + 4) + p * p)


def tolerance_for(system: System) -> float:
    """A gain in cost that is small beside the error of the parameters, which costs 1 each."""
    return 0.05 + 0.01 * system.order * (system.inputs + 2 * system.outputs)


class Criterion(NamedTuple):
    """The BIC, for a record of this many ``values``, in this many ``runs``."""

    values: float
    runs: int

    def score(self, fit: Fit) -> float:
        return self.cost(fit) + self.penalty(fit.system, fit.data.delay)

    def cost(self, fit: Fit) -> float:
        """Dead time costs rows at the start of each run, so compare per value."""
        cost = fit.cost - early_excess(fit) + masked_price(fit.system, fit.data)
        return float(cost * self.values / max(fit.data.counts.sum(), 1e-9))

    def penalty(self, system: System, delay: Ints) -> float:
        n, m, p = system.order, system.inputs, system.outputs
        dynamics, gains = n * (m + p) + 1.5 * np.count_nonzero(delay), n * p * bool(system.K.any())
        count = dynamics + gains
        small_sample = 2 * count * (count + 1) / max(self.values - count - 1, 1)
        # Every run fits its own initial state, so a state more moves the cost by chance alone, by about this.
        chance = np.sqrt(2 * (self.runs - 1)) * self.values / max(self.values - n * self.runs, 1)
        # A noise model comes cheap: a needless one costs little, while a missing one shrinks the error bars.
        return float(
            dynamics * np.log(max(self.values / p, 50)) + 2.5 * gains + small_sample + 3 * n * chance
        )

    def candidate(self, fit: Fit) -> Candidate:
        return Candidate(fit.system, fit.data.delay, fit.noise, self.cost(fit), self.score(fit))


def early_excess(fit: Fit) -> float:
    """What wild values at the start of a record add to its cost.

    Extra states could absorb them as an initial transient, and must earn nothing by that.
    """
    first, end = fit.data.segments[0]
    rows, counts = min(EARLY_ROWS, (end - first) // 6), fit.data.counts
    excess = np.sum(fit.white[first : first + rows] ** 2, axis=0) - rows
    excess[excess < rows + 10] = 0
    return float(-counts @ np.log(np.clip(1 - excess / np.maximum(counts, 1), 1e-12, 1)))
