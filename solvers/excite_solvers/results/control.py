"""A state-feedback gain computed from data, with what its certificate rests on."""

from __future__ import annotations

import numpy as np
from pydantic import Field

from excite_solvers.results.base import Result
from excite_solvers.schema import Array, Document


class FirController(Document):
    """``d[t] = x[t] - sum(Px[k] d[t-k], k >= 1)`` and ``u[t] = sum(Pu[k] d[t-k], k >= 0)``.

    ``x`` and ``u`` are deviations from the operating point, and ``d`` is zero before the start.
    """

    Px: Array  # (horizon, states, states)
    Pu: Array  # (horizon, inputs, states)
    certified: bool
    cost_bound: float | None = None


class ControllerResult(Result):
    """The law ``u = u_op + K (x - x_op)``, in the user's units.

    ``certified`` promises that ``A + B K`` is stable for the true plant, provided that ``assumptions`` hold.
    """

    kind: str = "controller"
    dt: float
    inputs: list[str]
    outputs: list[str]
    K: Array = Field(description="(inputs, states). Zero if the method found no gain.")
    x_op: Array = Field(description="With u_op, the estimated equilibrium nearest the middle of the record.")
    u_op: Array
    certified: bool
    assumptions: list[str] = Field(description="All that the certificate rests on; empty without one.")
    decay_rate: float | None = Field(
        default=None, description="Certified: the certificate's norm of x shrinks by this factor every tick."
    )
    lyapunov: Array | None = Field(default=None, description="P, if that norm is sqrt(x' P x).")
    weights: Array | None = Field(default=None, description="v, if that norm is the largest |x_i| / v_i.")
    equation_bound: Array | None = Field(
        default=None, description="The bound on each state's equation error that noise_bound implies."
    )
    A: Array = Field(description="The least-squares estimate, with B.")
    B: Array
    spectral_radius: float = Field(description="Of A + B K for that estimate. It guarantees nothing.")
    transitions: int = Field(description="The number of steps (x, u, next x) that were used.")
    objective: float | None = Field(
        default=None, description="The optimum: alpha (stabilize), beta (s_lemma) or lambda (superstable)."
    )
    Q: Array | None = Field(default=None, description="With R, the cost x' Q x + u' R u of a tick.")
    R: Array | None = None
    cost_bound: float | None = Field(
        default=None, description="Certified: the mean cost under independent white noise of sd noise_std."
    )
    noise_std: Array | None = None
    fir: FirController | None = None

    def _lines(self) -> list[str]:
        def row(values: Array) -> str:
            return "  ".join(f"{value:>11.5g}" for value in np.ravel(values))

        width = max(len(name) for name in [*self.inputs, "x_op"])
        lines = [
            f"Certified: the state shrinks by a factor of {self.decay_rate:.6g} or better per tick."
            if self.certified
            else "NOT certified: do not put this gain on hardware without another proof.",
            f"u = u_op + K (x - x_op), from {self.transitions} transitions; "
            f"estimated closed-loop radius {self.spectral_radius:.4g}",
            " " * (width + 2) + "  ".join(f"{name:>11}" for name in [*self.outputs, "u_op"]),
            *(
                f"{name:<{width}}  {row(np.append(gains, rest))}"
                for name, gains, rest in zip(self.inputs, self.K, self.u_op, strict=True)
            ),
            f"{'x_op':<{width}}  {row(self.x_op)}",
        ]
        if self.fir is not None:
            verdict = "certified" if self.fir.certified else "NOT certified"
            lines.append(f"FIR controller of {len(self.fir.Px)} taps: {verdict}")
        lines += [f"Assumes: {assumption}" for assumption in self.assumptions]
        return lines
