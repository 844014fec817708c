"""Which signals drive which."""

from __future__ import annotations

from pydantic import Field

from excite_solvers.results.base import Result
from excite_solvers.schema import Array, Document


class OutsideStep(Document):
    """From this sample on, an input that was not recorded adds ``size`` more to a node's equation."""

    node: int
    run: int
    sample: int
    size: float


class GraphResult(Result):
    """``y[t] = offset + sum(coefficients[k] y[t-1-k] + input_coefficients[k] u[t-1-k]) + d + e``.

    ``d`` is the unknown outside input, a drift plus steps, and ``e`` is white noise.
    """

    kind: str = "graph"
    dt: float
    inputs: list[str]
    outputs: list[str]
    lags: int
    edges: list[list[int]] = Field(description="Pairs [from, to] of output numbers, self-loops included.")
    input_edges: list[list[int]] = Field(description="Pairs [input number, output number].")
    strength: list[float] = Field(
        description="For each of edges, the share of the prediction error's variance that the edge removes."
    )
    coefficients: Array = Field(description="(lags, to, from), in the user's units.")
    input_coefficients: Array = Field(description="(lags, to, input).")
    offset: Array
    outside_drift: Array = Field(
        description="(nodes, degrees): the slow outside input, as weights of the Legendre polynomials of "
        "degree 1 and up, in a time that goes from -1 to 1 over all the runs."
    )
    outside_steps: list[OutsideStep]
    noise_std: Array
    samples: list[int] = Field(description="The number of equations behind each node's fit.")

    def _lines(self) -> list[str]:
        lines = [f"{len(self.edges)} edges among {len(self.outputs)} nodes, from up to {self.lags} lags"]
        for node, name in enumerate(self.outputs):
            parents = [
                f"{self.outputs[source]} ({strength:.0%})"
                for (source, target), strength in zip(self.edges, self.strength, strict=True)
                if target == node
            ]
            parents += [f"input {self.inputs[source]}" for source, to in self.input_edges if to == node]
            if steps := sum(step.node == node for step in self.outside_steps):
                parents.append(f"{steps} steps of an unknown input")
            if self.outside_drift[node].any():
                parents.append("a slow unknown input")
            lines.append(f"{name} <- {', '.join(parents) or 'nothing'}")
        return lines
