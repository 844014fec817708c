"""What every method that fits a linear model returns."""

from __future__ import annotations

from pydantic import Field

from excite_solvers.results.base import Result, Verdict
from excite_solvers.results.model import LinearModel, Pole
from excite_solvers.schema import Array, Document


class ResidualTest(Document):
    """Whether the one-step prediction errors still hold something that a model could explain."""

    name: str
    p_value: float
    passed: bool


class Candidate(Document):
    """A model that ``auto`` tried."""

    method: str
    order: int
    fit: float | None
    chosen: bool = False


class LinearResult(Result):
    """A linear model with the evidence for it."""

    kind: str = "linear"
    model: LinearModel
    fit: float | None = Field(
        description="100 (1 - |y - y_model| / |y - mean y|) on held-out data, averaged over the outputs."
    )
    output_fit: Array
    horizon: int | None = Field(
        default=None, description="Ticks ahead that fit predicts, for an unstable plant; null for simulation."
    )
    verdict: Verdict
    accuracy: float | None = None
    residual_tests: list[ResidualTest] = Field(default_factory=list)
    comparison: list[Candidate] = Field(default_factory=list)
    details: dict[str, float] = Field(default_factory=dict, description="Figures particular to the method.")

    def _lines(self) -> list[str]:
        model = self.model
        rounded = float(f"{100 * (self.accuracy or 0):.2g}")
        within = f", response within {rounded:g} %" if rounded else ""
        lines = [
            f"Order {model.order} model of {', '.join(model.outputs)} from {model.samples:,} samples",
            f"Verdict: {self.verdict}{within}",
            fit_line(self.fit, self.horizon),
        ]
        if len(model.outputs) > 1:
            lines += [
                f"  {y}: {_percent(fit)}" for y, fit in zip(model.outputs, self.output_fit, strict=True)
            ]
        lines += ["Poles:", *(f"  {_pole(pole)}" for pole in model.poles if pole.imag >= 0)]
        lines.append("Steady-state gain:")
        for output, gains in zip(model.outputs, model.gain, strict=True):
            for name, gain in zip(model.inputs, gains, strict=True):
                lines.append(f"  {name} to {output}: {f'{gain:.5g}' if gain == gain else 'integrates'}")
        if self.comparison:
            lines.append("Compared:")
            for each in self.comparison:
                mark = " (chosen)" if each.chosen else ""
                lines.append(f"  {each.method}, order {each.order}: {_percent(each.fit)}{mark}")
        return lines


def fit_line(fit: float | None, horizon: int | None) -> str:
    how = "simulation" if horizon is None else f"{horizon}-step prediction"
    return f"Fit: {_percent(fit)} ({how} on held-out data)"


def _percent(fit: float | None) -> str:
    return "not measured" if fit is None or fit != fit else f"{fit:.1f} %"


def _pole(pole: Pole) -> str:
    place = f"{pole.real:.5g}" + (f" ± {pole.imag:.5g}j" if pole.imag else "")
    if pole.frequency_hz is None:
        return place
    return f"{place}  ({pole.frequency_hz:.4g} Hz, damping {pole.damping:.3g})"
