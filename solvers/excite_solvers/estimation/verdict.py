"""The verdict on an estimate, and the findings behind it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from excite_solvers.estimation.accuracy import MARGINAL, Accuracy, measure
from excite_solvers.estimation.diagnostics import LEVEL, change_point, p_value
from excite_solvers.estimation.disturbances import separated
from excite_solvers.estimation.estimate import Estimate
from excite_solvers.estimation.spikes import straying
from excite_solvers.estimation.starts import Growth
from excite_solvers.estimation.structure import Candidate
from excite_solvers.estimation.system import System
from excite_solvers.results import Finding, Verdict
from excite_solvers.results.linear import ResidualTest

LOOSEST_TRUSTED = 0.25  # Beyond this error, the response is no longer linear in the parameters' errors.
INSUFFICIENT = 0.6
EXACT = 2e-5
FEWEST_TRUSTED = 48  # Samples. With fewer, the residual tests have no power.
LINGERING_LEVEL = 1e-9  # For the best of some ten thousand lags and resonances.


@dataclass(frozen=True)
class Assessment:
    system: System  # What was judged.
    verdict: Verdict
    accuracy: Accuracy
    findings: list[Finding]
    tests: list[ResidualTest]
    changed_at: int | None  # A row of the estimate's data.

    @property
    def worst(self) -> float:
        return float(self.accuracy.stated.max())

    @property
    def adequate(self) -> bool:
        """Whether the errors look like those of the right model."""
        return self.changed_at is None and all(test.passed for test in self.tests)


def assess(
    estimate: Estimate,
    band_hz: tuple[float, float] | None = None,
    rows: float | None = None,
    subject: Candidate | None = None,
    keep_order: bool = False,
) -> Assessment:
    """Judge the estimate, or a ``subject`` by it. ``rows`` is the run's length, if more than its data's."""
    fit, data = estimate.fit, estimate.fit.data
    rows = rows or float(min(np.diff(data.starts, append=data.rows).max(), 2 * data.weight.sum()))
    if estimate.recalled_errors:
        rows += estimate.recalled_errors.rows
    own = separated(estimate, wanted=not keep_order)
    subject = subject or Candidate(own.plant, data.delay, fit.noise)
    accuracy = measure(estimate, own, subject, band_hz, rows)
    tests = _tests(estimate)
    changed_at = data.rows - 1 if straying(fit) else change_point(fit)
    doubts = _residual_doubts(estimate, tests)
    firm = accuracy.excited.max() <= LOOSEST_TRUSTED or (
        not doubts and estimate.spare > 20 * estimate.chart.size
    )
    # A part of a slow swing looks like growth, and the pole's own error bar does not show that.
    located = estimate.measures_state or accuracy.marginal or accuracy.parametric.min() < INSUFFICIENT
    doubts += _instability(subject, accuracy, firm and located and not doubts)
    # A few slow states mimic any mix of slower ones over a short run. Only exact data rule that out.
    if accuracy.outlasted and not estimate.measures_state and accuracy.stated.max() > EXACT:
        message = "The run is too short for its slowest mode to settle, so slower ones could hide behind it."
        doubts.append(Finding(code="short_run", message=message))
    believed = all(doubt.code != "unstable_estimate" for doubt in doubts)
    worst, seen = accuracy.stated.max(), data.counts.min()
    enough = seen >= max(FEWEST_TRUSTED, 2.5 * estimate.chart.size / len(data.outputs))
    verdict: Verdict = "trusted"
    if doubts or changed_at is not None or worst > LOOSEST_TRUSTED:
        verdict = "doubtful"
    if not enough or (min(worst, 2 * accuracy.excited.max()) > INSUFFICIENT and changed_at is None):
        verdict = "insufficient"
    notes = _model_notes(subject, estimate, accuracy, firm, believed) + _data_notes(
        estimate, accuracy, enough
    )
    return Assessment(subject.system, verdict, accuracy, doubts + notes, tests, changed_at)


def change_finding(tick: int, blended: bool) -> Finding:
    then = (
        "The model blends the two: fit each part alone, or set forgetting."
        if blended
        else "The model rests on the samples after it."
    )
    message = f"The plant behaves differently from about sample {tick:,}: it changed, or is nonlinear. {then}"
    return Finding(code="plant_changed", message=message)


def _tests(estimate: Estimate) -> list[ResidualTest]:
    errors, system = estimate.errors, estimate.fit.system
    values = [("whiteness", errors.whiteness, LEVEL), ("independence", errors.independence, LEVEL)]
    if not estimate.measures_state:
        growth = Growth(estimate.fit, noise=False)
        lingering = p_value(growth.strongest, system.inputs * system.outputs)
        values.append(("resonance", min(1.0, lingering * LEVEL / LINGERING_LEVEL), LEVEL))
    return [ResidualTest(name=name, p_value=value, passed=value >= level) for name, value, level in values]


def _residual_doubts(estimate: Estimate, tests: list[ResidualTest]) -> list[Finding]:
    failed, doubts = {test.name for test in tests if not test.passed}, []
    cause = "the outputs are not the whole state" if estimate.measures_state else "a mode is missing"
    if failed - {"whiteness"}:
        message = f"Past inputs still predict the model's errors: {cause}, or the plant is nonlinear."
        doubts.append(Finding(code="unmodelled_dynamics", message=message))
    # Slight colour, as from a coarse sensor, only widens the error bars.
    if "whiteness" in failed and estimate.errors.explained_share > (0 if estimate.plain else 0.1):
        message = "The model's errors are not white, so its error bars are rough."
        doubts.append(Finding(code="coloured_residuals", message=message))
    return doubts


def _instability(subject: Candidate, accuracy: Accuracy, firm: bool) -> list[Finding]:
    """A pole outside the circle is a doubt unless the data insist on it."""
    if subject.system.radius <= 1:
        return []
    marginal = accuracy.marginal and subject.system.radius < 1 + MARGINAL
    if (accuracy.unstable or marginal) and firm:
        return []
    message = (
        f"The model has a pole of size {subject.system.radius:.5g}, outside the unit circle, but the data do "
        "not show that the plant has. Record longer, or ask for a lower order."
    )
    return [Finding(code="unstable_estimate", message=message)]


def _model_notes(
    subject: Candidate, estimate: Estimate, accuracy: Accuracy, firm: bool, believed: bool
) -> list[Finding]:
    data, system, notes = estimate.fit.data, subject.system, []
    for name, ticks in zip(data.inputs, subject.delay, strict=True):
        if ticks:
            message = f"{name} acts after a dead time of {ticks} ticks ({ticks * data.dt:.4g} s)."
            notes.append(Finding(code="dead_time", channel=name, message=message))
    if not firm:
        return notes
    if accuracy.marginal:
        message = (
            "A pole cannot be told from the unit circle: the plant integrates, or rings without damping. "
            "The accuracy leaves out the frequencies right next to it, where the response is less certain."
        )
        notes.append(Finding(code="integrator", message=message))
    if accuracy.unstable and system.radius > 1 and believed:
        message = f"The model is unstable, with a pole of size {system.radius:.5g}."
        notes.append(Finding(code="unstable_plant", message=message))
    if system.radius < np.exp(-1) and accuracy.stated.min() < INSUFFICIENT:
        message = "The plant's slowest lag is under one sample, so its dynamics barely show. Sample faster."
        notes.append(Finding(code="slow_sampling", message=message))
    return notes


def _data_notes(estimate: Estimate, accuracy: Accuracy, enough: bool) -> list[Finding]:
    data, notes = estimate.fit.data, []
    if estimate.measures_state and not estimate.plain:
        message = "The sensors are noisy, which would bias least squares, so the fit allows for their noise."
        notes.append(Finding(code="sensor_noise", message=message))
    if not enough:
        return [*notes, Finding(code="few_samples", message="There are too few samples to test the model.")]
    for name, error in zip(data.outputs, np.minimum(accuracy.parametric, accuracy.excited), strict=True):
        if error > LOOSEST_TRUSTED:
            message = f"The response of {name} is still uncertain. Record longer, or with a larger input."
            notes.append(Finding(code="weak_response", channel=name, message=message))
    if (np.maximum(accuracy.unseen, accuracy.parametric) > np.maximum(0.05, 8 * accuracy.excited)).any():
        message = (
            f"The input has little power near {accuracy.weakest / (2 * np.pi * data.dt):.3g} Hz, so the "
            "response there is uncertain. Excite that band too, or leave it out with band_hz."
        )
        notes.append(Finding(code="poor_excitation", message=message))
    return notes
