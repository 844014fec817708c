"""The result of ``frequency_response``."""

from __future__ import annotations

import numpy as np
from pydantic import Field

from excite_solvers.results.base import Result, Verdict
from excite_solvers.results.linear import fit_line
from excite_solvers.schema import Array, ComplexArray


class SpectrumResult(Result):
    """A frequency response in the user's units, with no model order behind it."""

    kind: str = "spectrum"
    dt: float
    inputs: list[str]
    outputs: list[str]
    frequency_hz: Array = Field(description="(frequencies,), evenly spaced, without zero.")
    response: ComplexArray = Field(description="(frequencies, outputs, inputs).")
    error: Array = Field(description="The true response lies within this radius, at 95 % confidence.")
    coherence: Array = Field(
        description="(frequencies, outputs): the share of an output's power that the inputs explain."
    )
    delay: list[int] = Field(description="Dead time found for each input, in ticks. The phase includes it.")
    order: int = Field(description="Lags of the prewhitening filter.")
    segment: int = Field(description="Samples in each of the segments averaged.")
    segments: int
    fit: float | None = Field(
        default=None, description="As a linear model's: in percent, on rows held out of a second estimate."
    )
    horizon: int | None = Field(
        default=None, description="Ticks ahead that fit predicts, for an unstable plant; null for simulation."
    )
    accuracy: float | None = Field(description="Relative H2 error of the worst output, at 95 % confidence.")
    verdict: Verdict

    def _lines(self) -> list[str]:
        accuracy = "" if self.accuracy is None else f", within {100 * self.accuracy:.2g} %"
        lines = [
            f"Frequency response from {self.frequency_hz[0]:.3g} to {self.frequency_hz[-1]:.3g} Hz, "
            f"from {self.segments:,} segments of {self.segment:,} samples: {self.verdict}{accuracy}.",
            fit_line(self.fit, self.horizon),
        ]
        for i, output in enumerate(self.outputs):
            lines.append(
                f"{output}: coherence above 0.8 at {np.mean(self.coherence[:, i] > 0.8):.0%} of them"
            )
            for j, name in enumerate(self.inputs):
                size = np.abs(self.response[:, i, j])
                peak = int(np.argmax(size - self.error[:, i, j]))
                lines.append(f"  from {name}: peak gain {size[peak]:.4g} at {self.frequency_hz[peak]:.4g} Hz")
        return lines
