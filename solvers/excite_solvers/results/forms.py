"""A linear model in continuous time, and as transfer functions."""

from __future__ import annotations

import warnings
from typing import Literal

import numpy as np
from pydantic import Field

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.results.model import LinearModel
from excite_solvers.schema import Array, Document, Floats

Conversion = Literal["zoh", "tustin"]

_TUSTIN_NOTE = (
    "A pole at zero or on the negative real axis has no continuous-time counterpart, so this is the Tustin "
    "approximation. It holds well below the Nyquist frequency."
)


class ContinuousModel(Document):
    """``dx/dt = A x + B v + x_offset``, ``y = C x + D v + y_offset``; ``v`` is ``u`` after ``delay``."""

    inputs: list[str]
    outputs: list[str]
    A: Array
    B: Array
    C: Array
    D: Array
    x_offset: Array
    y_offset: Array
    delay: list[float] = Field(description="Dead time of each input, in seconds.")
    conversion: Conversion = Field(description="zoh: sampling this with held inputs gives the model exactly.")

    def summary(self) -> str:
        lines = ["Continuous-time model:"]
        for name in "ABCD":
            matrix = np.array2string(getattr(self, name), 110, precision=5, prefix="  A = ")
            lines.append(f"  {name} = {matrix}")
        late = zip(self.inputs, self.delay, strict=True)
        lines += [f"  {name} acts after {delay:g} s" for name, delay in late if delay]
        return "\n".join(lines + [_TUSTIN_NOTE] * (self.conversion == "tustin"))


class TransferFunction(Document):
    """From input ``j`` to output ``i``: ``numerator[i, j] / denominator``, after ``delay[j]``.

    Coefficients fall in powers of ``z``, or of ``s`` in continuous time. The offsets are left out.
    """

    dt: float | None = Field(description="Null in continuous time.")
    inputs: list[str]
    outputs: list[str]
    numerator: Array = Field(description="(outputs, inputs, order + 1).")
    denominator: Array = Field(description="(order + 1,), starting with 1.")
    delay: list[float] = Field(description="Dead time of each input: ticks, or seconds in continuous time.")
    conversion: Conversion | None = None

    def summary(self) -> str:
        variable = "s" if self.dt is None else "z"
        below = _polynomial(self.denominator, variable)
        lines = [f"Transfer function{'' if self.dt is None else f', dt = {self.dt:g} s'}:"]
        for output, numerators in zip(self.outputs, self.numerator, strict=True):
            for name, numerator, delay in zip(self.inputs, numerators, self.delay, strict=True):
                late = "" if not delay else f"exp(-{delay:g} s) " if self.dt is None else f"z^-{delay:g} "
                lines.append(f"  {name} to {output}: {late}({_polynomial(numerator, variable)}) / ({below})")
        return "\n".join(lines + [_TUSTIN_NOTE] * (self.conversion == "tustin"))


def continuous(model: LinearModel) -> ContinuousModel:
    """The model whose sampling with held inputs gives ``model``, where there is one; else Tustin's."""
    A, B, C = _without_delay(model)
    n = model.order
    # The offset is one more input, always 1.
    B, D = np.column_stack([B, model.x_offset[:n]]), np.column_stack([model.D, model.y_offset])
    poles = np.linalg.eigvals(A)
    conversion: Conversion = "zoh"
    if ((np.abs(poles) < 1e-12) | ((poles.real < 0) & (np.abs(poles.imag) < 1e-9))).any():
        if (np.abs(poles + 1) < 1e-9).any():
            raise NotIdentifiableError("A pole at -1 has no continuous-time form. Sample faster.")
        inverse, conversion = np.linalg.inv(A + np.eye(n)), "tustin"
        A, B, C, D = (
            2 / model.dt * inverse @ (A - np.eye(n)),
            2 / model.dt * inverse @ B,
            2 * C @ inverse,
            D - C @ inverse @ B,
        )
    elif n:
        from scipy.linalg import logm

        # log [[A, I], [0, I]] holds the map from B to its continuous form, also for an integrator.
        with warnings.catch_warnings(action="ignore"):
            top = logm(np.block([[A, np.eye(n)], [np.zeros((n, n)), np.eye(n)]]))[:n].real / model.dt
        A, B = top[:, :n], top[:, n:] @ B
    return ContinuousModel(
        inputs=model.inputs,
        outputs=model.outputs,
        A=A,
        B=B[:, :-1],
        C=C,
        D=D[:, :-1],
        x_offset=B[:, -1],
        y_offset=D[:, -1],
        delay=[ticks * model.dt for ticks in model.delay],
        conversion=conversion,
    )


_to_continuous = continuous


def transfer_function(model: LinearModel, continuous: bool = False) -> TransferFunction:
    """Polynomials lose accuracy beyond an order of about ten, or on very slow poles; the matrices do not."""
    form = _to_continuous(model) if continuous else None
    A, B, C = (form.A, form.B, form.C) if form else _without_delay(model)
    D = form.D if form else model.D
    denominator = _characteristic(A)
    numerator = D[:, :, None] * denominator
    size = np.linalg.norm(A) or 1.0
    for i, j in np.ndindex(D.shape):
        loop = np.outer(B[:, j], C[i])
        # det(zI - A + b c) = (1 + c (zI - A)^-1 b) det(zI - A). Scaling b c keeps the difference accurate.
        if scale := np.linalg.norm(loop) / size:
            numerator[i, j] += scale * (_characteristic(A - loop / scale) - denominator)
    return TransferFunction(
        dt=None if form else model.dt,
        inputs=model.inputs,
        outputs=model.outputs,
        numerator=numerator,
        denominator=denominator,
        delay=form.delay if form else [float(ticks) for ticks in model.delay],
        conversion=form.conversion if form else None,
    )


def _without_delay(model: LinearModel) -> tuple[Floats, Floats, Floats]:
    """``A``, ``B`` and ``C`` of the dynamics alone. A late input enters from its last state."""
    n, delay = model.order, np.array(model.delay, dtype=np.int64)
    B = model.B[:n].copy()
    B[:, delay > 0] = model.A[:n, n + np.cumsum(delay)[delay > 0] - 1]
    return model.A[:n, :n], B, model.C[:, :n]


def _characteristic(A: Floats) -> Floats:
    return np.atleast_1d(np.poly(np.linalg.eigvals(A))).real


def _polynomial(coefficients: Floats, variable: str) -> str:
    terms = []
    for power, value in zip(range(len(coefficients) - 1, -1, -1), coefficients, strict=True):
        factor = "" if power == 0 else variable if power == 1 else f"{variable}^{power}"
        size = "" if abs(value) == 1 and factor else f"{abs(value):.7g}"
        if value:
            terms.append(f"{'-' if value < 0 else '+'} {size} {factor}".replace("  ", " ").rstrip())
    text = " ".join(terms)
    return "-" + text[2:] if text.startswith("-") else text[2:] or "0"
