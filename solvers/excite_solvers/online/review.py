"""The heavy work of a session, which runs off the stepping thread: fit the window, and retune to the fit."""

from __future__ import annotations

import logging
from typing import NamedTuple

import numpy as np

from excite_solvers.config import SessionConfig
from excite_solvers.estimation.analysis import Analysis, Memory, Question, analyse
from excite_solvers.online.kernels.state import Model, Records
from excite_solvers.online.log import session_record
from excite_solvers.online.rig_state import new_rig
from excite_solvers.online.tuning import retuned
from excite_solvers.online.working_model import known_entries
from excite_solvers.record import Run
from excite_solvers.results import Finding
from excite_solvers.results.session import Report
from excite_solvers.schema import Floats

logger = logging.getLogger(__name__)


class Evidence(NamedTuple):
    """A copy of the data so far: recent rows of ``[u, y, command]``, and what is remembered of the rest."""

    config: SessionConfig
    window: Floats
    memory: Memory | None
    samples: int


class Outcome(NamedTuple):
    report: Report  # With its model only if that meets the accuracy asked for.
    memory: Memory | None
    working_model: Model | None


def meets_goal(config: SessionConfig, report: Report) -> bool:
    goal, accuracy = config.stop.accuracy, report.accuracy
    return report.verdict == "trusted" and goal is not None and accuracy is not None and accuracy <= goal


def review(evidence: Evidence, retire: int, sensors: Records, was_plain: bool) -> Outcome:
    """Fit the window, of which the first ``retire`` rows will then be dropped."""
    config = evidence.config
    try:
        analysis = _analyse(evidence, retire)
        model = retuned(
            config, new_rig(config)._replace(window=evidence.window, sensors=sensors), analysis, was_plain
        )
    except Exception:
        # A fault here must not cost the rig its step: the working model carries on as it is.
        logger.exception("A review failed")
        message = "The latest model fit failed. The run goes on, and the next will try again."
        findings = [Finding(code="review_failed", message=message)]
        return Outcome(Report(samples=evidence.samples, findings=findings), evidence.memory, None)
    report = _report(evidence, analysis)
    if not meets_goal(config, report):
        report = report.model_copy(update={"model": None})
    return Outcome(report, analysis.memory, model)


def read(evidence: Evidence, findings: list[Finding], stopped_on: Report | None) -> Report:
    """The model of all the data. ``stopped_on`` is the report that ended the run, if one did."""
    report = _report(evidence, _analyse(evidence, 0))
    if stopped_on and not meets_goal(evidence.config, report):
        # The few ticks since then can tip a figure that was just inside the goal.
        report = stopped_on
    findings = [*report.findings, *findings]
    model = report.model and report.model.model_copy(update={"findings": findings})
    return report.model_copy(update={"findings": findings, "model": model})


def _analyse(evidence: Evidence, retire: int) -> Analysis:
    config = evidence.config
    m, p = len(config.inputs), len(config.outputs)
    u, y = (np.array(part) for part in np.split(evidence.window, [m, m + p], axis=1)[:2])
    known_A, known_B = known_entries(config)
    question = Question(
        kind=config.model.kind,
        known_A=known_A if config.model.A else None,
        known_B=known_B if config.model.B else None,
        band_hz=config.planner.band_hz,
        forgetting=config.model.forgetting,
    )
    return analyse(session_record(config, [Run(u, y)]), question, evidence.memory, retire)


def _report(evidence: Evidence, analysis: Analysis) -> Report:
    return Report(
        samples=evidence.samples,
        verdict=analysis.verdict,
        accuracy=analysis.accuracy,
        findings=list(analysis.findings),
        model=analysis.model and analysis.model.model_copy(update={"samples": evidence.samples}),
        reason=analysis.reason,
    )
