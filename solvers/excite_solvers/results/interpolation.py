"""The result of ``interpolation``."""

from __future__ import annotations

from pydantic import Field

from excite_solvers.results.linear import LinearResult
from excite_solvers.schema import Array, Document


class Interpolant(Document):
    """``x+ = A x + B u``, ``y = C x + D u`` in the user's units, without offsets and dead time."""

    A: Array
    B: Array
    C: Array
    D: Array


class InterpolationResult(LinearResult):
    """``model`` is the central ``interpolant``, reduced. The arrays are (outputs, inputs)."""

    kind: str = "interpolation"
    interpolant: Interpolant
    rho: float = Field(description="The interpolant has no pole beyond this radius.")
    gain: Array = Field(description="K: the interpolant's modulus on that circle stays within this.")
    least_gain: Array = Field(description="The least K that the data allow: the optimum of the SDP.")
    interpolant_bound: Array | None = Field(
        default=None, description="The worst H-infinity error of the interpolant, if the priors hold."
    )
    error_bound: Array | None = Field(default=None, description="The same for the reduced model.")

    def _lines(self) -> list[str]:
        line = (
            f"Central interpolant: order {len(self.interpolant.A)}, rho {self.rho:.4g}, "
            f"gain {self.gain.max():.4g} (the data need {self.least_gain.max():.4g})"
        )
        if self.error_bound is not None:
            line += f"\nWorst-case H-infinity error: {self.error_bound.max():.3g}"
        return [*super()._lines(), line]
