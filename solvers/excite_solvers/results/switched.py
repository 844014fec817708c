"""The result of the switched ARX methods."""

from __future__ import annotations

import numpy as np
from pydantic import Field

from excite_solvers.results.base import Result
from excite_solvers.schema import Array, IntArray


class SwitchedResult(Result):
    """In mode ``i``, ``y[t] = theta[i] @ (y[t-1], .., y[t-na], u[t-1], .., u[t-nb]) + offset[i]``.

    Several inputs follow one another, each with its ``nb`` lags. Everything is in the user's units.
    Samples are counted through all runs, and modes are numbered as they first appear.
    """

    kind: str = "switched"
    dt: float
    inputs: list[str]
    output: str
    modes: int
    na: int
    nb: int
    theta: Array = Field(description="A row [a_1.., b_1..] for each mode.")
    theta_std: Array | None = Field(
        default=None, description="Standard errors of theta, given the labels. Only after the refit."
    )
    offset: Array
    labels: IntArray = Field(
        description="The mode of each sample. One without a residual takes that of the next that has one."
    )
    residual: Array = Field(
        description="The equation error of each sample; null if a value is missing, or nothing moves."
    )
    switches: IntArray = Field(description="The samples at which a new mode begins inside a run.")
    sensor_noise: float | None = Field(default=None, description="Standard deviation, from the refit.")
    process_noise: float | None = Field(default=None, description="Standard deviation, from the refit.")
    noise_bound: float | None = None
    certified: bool = Field(
        default=False, description="Every residual was recomputed, and lies within noise_bound."
    )
    segments: IntArray | None = Field(
        default=None, description="min_switch: the first sample of each segment, before any refit."
    )
    rank_ratio: float | None = Field(
        default=None, description="moments: the moment matrix's second eigenvalue over its first."
    )

    def _lines(self) -> list[str]:
        lines = [
            f"{self.modes} ARX mode(s) for {self.output}, na = {self.na}, nb = {self.nb}; "
            f"{len(self.switches)} switches in {len(self.labels)} samples"
        ]
        for mode, row in enumerate(self.theta):
            terms = [f"{value:.5g}" for value in row]
            if self.theta_std is not None:
                terms = [
                    f"{term} +- {std:.2g}" for term, std in zip(terms, self.theta_std[mode], strict=True)
                ]
            lines.append(
                f"mode {mode} ({np.mean(self.labels == mode):.0%}): a = [{', '.join(terms[: self.na])}], "
                f"b = [{', '.join(terms[self.na :])}], offset {self.offset[mode]:.5g}"
            )
        lines.append(f"equation error: {np.sqrt(np.nanmean(self.residual**2)):.3g} rms")
        if self.noise_bound is not None:
            verdict = "certified to be" if self.certified else "not all"
            lines.append(f"equation errors {verdict} within {self.noise_bound:.3g}")
        return lines
