"""Where a session stands, as the server and ``excite.local`` both report it."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from excite_solvers.config import SessionConfig, StopRules
from excite_solvers.errors import NotIdentifiableError
from excite_solvers.results import Finding, Verdict
from excite_solvers.schema import Document

if TYPE_CHECKING:
    from excite_solvers.online.experiment import Experiment
    from excite_solvers.results.session import Report

State = Literal["running", "stopping", "finished", "aborted"]
FINAL_STATES = ("finished", "aborted")


class Summary(Document):
    """A session as lists show it."""

    id: str
    name: str
    state: State
    reason: str | None = Field(description="Why the run ended.")
    samples: int = Field(description="Ticks stored.")
    next_seq: int
    verdict: Verdict
    accuracy: float | None = Field(description="Relative H2 error of the worst output, at 95 % confidence.")
    dt: float
    stop: StopRules
    created: float = Field(description="Seconds since 1970.")
    idle_s: float | None = Field(description="Seconds since the rig last spoke; null if it never has.")


class Status(Summary):
    """A session in full."""

    findings: list[Finding]
    history: list[tuple[int, float | None]] = Field(description="Pairs of samples and accuracy.")
    config: SessionConfig


def standing(experiment: Experiment, report: Report | None) -> dict[str, Any]:
    """The fields of a status that change. Without a report on all data, the latest review speaks."""
    progress = experiment.progress()
    judged = report or progress
    history = list(progress.history)
    if report and report.accuracy is not None and (not history or history[-1][0] < report.samples):
        history.append((report.samples, report.accuracy))
    return {
        "state": experiment.state,
        "reason": experiment.reason,
        "samples": experiment.samples,
        "next_seq": experiment.next_seq,
        "verdict": judged.verdict,
        "accuracy": judged.accuracy,
        "findings": judged.findings,
        "history": history,
    }


def status_of(
    id: str, config: SessionConfig, created: float, heard: float | None, fields: dict[str, Any]
) -> Status:
    fixed = {"id": id, "name": config.name, "dt": config.dt, "stop": config.stop, "created": created}
    return Status(**fixed, **fields, config=config, idle_s=seconds_since(heard))


def seconds_since(moment: float | None) -> float | None:
    return None if moment is None else max(0.0, time.time() - moment)


def no_model(report: Report) -> NotIdentifiableError:
    return NotIdentifiableError(report.reason or "The data do not determine a model yet. Keep stepping.")
