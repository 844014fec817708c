"""What a session knows so far."""

from __future__ import annotations

from pydantic import Field

from excite_solvers.results.base import Finding, Verdict
from excite_solvers.results.model import LinearModel
from excite_solvers.schema import Document


class Assessment(Document):
    """How good the model is, after ``samples`` ticks."""

    samples: int = 0
    verdict: Verdict = "insufficient"
    accuracy: float | None = None
    findings: list[Finding] = Field(default_factory=list)


class Progress(Assessment):
    """The assessment of the latest review, and ``(samples, accuracy)`` of earlier ones."""

    history: list[tuple[int, float]] = Field(default_factory=list)


class Report(Assessment):
    """The model of all the data so far, or the ``reason`` why there is none."""

    model: LinearModel | None = None
    reason: str | None = None
