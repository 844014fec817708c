"""The linear model that sessions and batch methods return."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from excite_solvers.results.base import Finding, Verdict
from excite_solvers.schema import Array, ComplexArray, Document

if TYPE_CHECKING:
    from excite_solvers.results.forms import ContinuousModel, TransferFunction


class Pole(Document):
    """A discrete-time pole, with the natural frequency and damping ratio that it stands for."""

    real: float
    imag: float
    frequency_hz: float | None  # None for a pole at the origin.
    damping: float

    def __complex__(self) -> complex:
        return complex(self.real, self.imag)

    def __abs__(self) -> float:
        return abs(complex(self))


class Response(Document):
    """A frequency response. The true one lies within ``error`` of ``value``, at 95 % confidence."""

    frequency_hz: Array  # (frequencies,)
    value: ComplexArray  # (frequencies, outputs, inputs)
    error: Array | None = None  # Radii, in the shape of value.


class LinearModel(Document):
    """``x+ = A x + B u + x_offset``, ``y = C x + D u + y_offset``, in the user's units.

    Dead time is part of the matrices, as extra states after the first ``order``. ``poles`` leaves those out.
    """

    dt: float
    inputs: list[str]
    outputs: list[str]
    A: Array
    B: Array
    C: Array
    D: Array
    x_offset: Array
    y_offset: Array
    order: int
    delay: list[int] = Field(description="Dead time of each input, in ticks, beyond the usual one.")
    poles: list[Pole]
    gain: Array = Field(description="Steady-state gain, (outputs, inputs); null for an integrator.")
    response: Response | None = None
    A_std: Array | None = None
    B_std: Array | None = None
    samples: int
    accuracy: float | None = Field(
        default=None, description="Relative H2 error of the worst output's response, at 95 % confidence."
    )
    verdict: Verdict
    findings: list[Finding] = Field(default_factory=list)

    def to_continuous(self) -> ContinuousModel:
        """The continuous-time model whose zero-order-hold sampling this is."""
        from excite_solvers.results import forms

        return forms.continuous(self)

    def to_transfer_function(self, continuous: bool = False) -> TransferFunction:
        from excite_solvers.results import forms

        return forms.transfer_function(self, continuous=continuous)

    def to_control(self) -> Any:
        """The dynamics, without the offsets, as a python-control ``StateSpace``."""
        import control

        # python-control reserves the dot for naming a subsystem's signals.
        inputs, outputs = (
            [name.replace(".", "_") for name in names] for names in (self.inputs, self.outputs)
        )
        matrices = (np.array(matrix) for matrix in (self.A, self.B, self.C, self.D))
        return control.ss(*matrices, self.dt, inputs=inputs, outputs=outputs)
