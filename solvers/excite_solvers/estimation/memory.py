"""What a session's analysis carries from one window to the next, in a size that never grows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from excite_solvers.estimation.data import Data, Scaling
from excite_solvers.estimation.diagnostics import ErrorModel
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.likelihood import Prior, evaluate, linearise
from excite_solvers.estimation.regression import moments
from excite_solvers.estimation.structure import Candidate
from excite_solvers.estimation.system import Chart, System
from excite_solvers.schema import Floats, Ints

Memory = dict[str, np.ndarray]


@dataclass(frozen=True)
class Past:
    """The last model, as a start for the next, and the evidence of the rows that have left the window.

    That evidence is a ``prior`` or regression ``moments``, with the ``errors`` of the same rows. It is
    weighted as if the last of those rows were the newest.
    """

    rows: int = 0
    faults: Ints = field(default_factory=lambda: np.zeros((3, 1), dtype=np.int64))
    changed_at: int = -1  # The tick near which the plant was last seen to change.
    least_order: int = 1
    noisy: bool = False  # The state's sensors have been found noisy.
    scaling: Scaling | None = None  # Of all that follows.
    seed: Candidate | None = None
    prior: Prior | None = None
    moments: Floats | None = None
    errors: ErrorModel | None = None

    @property
    def has_evidence(self) -> bool:
        return self.errors is not None

    def forgotten(self) -> Past:
        return replace(self, prior=None, moments=None, errors=None)

    def faded(self, factor: float) -> Past:
        if self.errors is None or factor == 1:
            return self
        if factor < 1e-6:
            return self.forgotten()
        prior = self.prior
        return replace(
            self,
            prior=prior and prior._replace(information=factor * prior.information, pull=factor * prior.pull),
            moments=None if self.moments is None else factor * self.moments,
            errors=replace(self.errors, gram=factor * self.errors.gram),
        )

    def rescaled(self, scaling: Scaling) -> Past:
        """With the seed in other units. There must be no evidence, which cannot be moved."""
        if self.seed is None or self.scaling is None or scaling is self.scaling:
            return replace(self, scaling=scaling)
        old, system, n = self.scaling, self.seed.system.copy(), self.seed.system.order
        ratio, inputs = old.y_scale / scaling.y_scale, system.theta[:, n : system.constant]
        system.offsets[:] += inputs @ ((scaling.u_center - old.u_center) / old.u_scale)
        system.offsets[n:] += (old.y_center - scaling.y_center) / old.y_scale
        inputs *= scaling.u_scale / old.u_scale
        system.theta[n:] *= ratio[:, None]
        system.K[:] /= ratio
        seed = Candidate(system, self.seed.delay, self.seed.noise * np.outer(ratio, ratio))
        return replace(self, scaling=scaling, seed=seed)

    def with_rows(self, estimate: Estimate, end: int, forgetting: float) -> Past:
        """With the evidence of the estimate's own past and of its first ``end`` rows."""
        fit, data, chart = estimate.fit, estimate.fit.data, estimate.chart
        errors = ErrorModel.over(fit, estimate.errors.banks, end)
        if estimate.recalled_errors:
            errors = replace(errors, gram=errors.gram + estimate.recalled_errors.gram)
        past = replace(self.forgotten(), errors=errors)
        if estimate.regressed:
            gone = 0 if estimate.moments is None else estimate.moments
            past = replace(past, moments=moments(data, estimate.plain, end) + gone)
        else:
            prior = estimate.prior or Prior(
                fit.system, chart, np.zeros((chart.size,) * 2), np.zeros(chart.size)
            )
            leaving: Data = data.part(0, end)
            if leaving.counts.min() > 0:
                # The noise of the whole window is the better estimate.
                part = replace(evaluate(fit.system, leaving, fit.noise), noise=fit.noise)
                information, slope = linearise(part, chart)
                pull = prior.pull + slope + information @ prior.step_to(fit.system)
                prior = prior._replace(information=prior.information + information, pull=pull)
            past = replace(past, prior=prior)
        return past.faded(forgetting ** (end - data.rows))

    def packed(self) -> Memory:
        memory: Memory = {
            "counters": np.array([self.rows, self.changed_at, self.least_order, self.noisy], dtype=np.int64),
            "faults": self.faults,
        }
        if self.scaling:
            memory |= self.scaling._asdict()
        if self.seed:
            memory |= {"theta": self.seed.system.theta, "delay": self.seed.delay, "noise": self.seed.noise}
        if self.errors:
            memory |= {"banks": self.errors.banks, "lead": self.errors.lead, "errors": self.errors.gram}
        if self.prior:
            memory |= {"origin": self.prior.origin.theta, **self.prior.chart._asdict()}
            memory |= {"information": self.prior.information, "pull": self.prior.pull}
        if self.moments is not None:
            memory["moments"] = self.moments
        return memory

    @classmethod
    def unpacked(cls, memory: Memory | None) -> Past:
        if not memory:
            return cls()
        held = {key: np.array(value, order="C") for key, value in memory.items()}
        rows, changed_at, least_order, noisy = held["counters"].tolist()
        past = cls(rows, held["faults"], changed_at, least_order, bool(noisy), moments=held.get("moments"))
        if "y_scale" in held:
            past = replace(past, scaling=Scaling(*(held[key] for key in Scaling._fields)))
        if "theta" not in held:
            return past
        p = len(held["noise"])
        n = len(held["theta"]) - p
        past = replace(past, seed=Candidate(System(held["theta"], n), held["delay"], held["noise"]))
        if "errors" in held:
            past = replace(past, errors=ErrorModel(held["banks"], held["lead"], held["errors"], p))
        if "origin" in held:
            chart = Chart(held["directions"], held["columns"])
            past = replace(
                past, prior=Prior(System(held["origin"], n), chart, held["information"], held["pull"])
            )
        return past
