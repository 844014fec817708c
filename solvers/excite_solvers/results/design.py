"""The result of ``design``."""

from __future__ import annotations

from pydantic import Field

from excite_solvers.results.base import Result
from excite_solvers.schema import Array


class DesignResult(Result):
    """The next stretch of input, in the user's units."""

    kind: str = "design"
    dt: float
    inputs: list[str]
    outputs: list[str]
    planner: str
    u: Array = Field(description="(samples, inputs): apply each row for one tick.")
    y: Array | None = Field(
        description="(samples, outputs): what the model so far expects; null without one."
    )

    def _lines(self) -> list[str]:
        lines = [f"{len(self.u):,} samples ({len(self.u) * self.dt:.4g} s) of input, by {self.planner}."]
        for names, values, verb in (self.inputs, self.u, "goes"), (self.outputs, self.y, "should go"):
            for name, column in zip(names, () if values is None else values.T, strict=False):
                lines.append(f"{name} {verb} from {column.min():.4g} to {column.max():.4g}")
        return lines
