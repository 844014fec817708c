"""The numerical state of a session: the kernels' arrays, and the reviews that retune them."""

from __future__ import annotations

from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from excite_solvers.config import SessionConfig
from excite_solvers.estimation.analysis import Memory
from excite_solvers.online import schedule
from excite_solvers.online.kernels import ticks
from excite_solvers.online.kernels.state import Model, Rig, model_handle, rig_handle
from excite_solvers.online.review import Evidence, Outcome, review
from excite_solvers.online.rig_state import new_rig
from excite_solvers.online.working_model import first_layout, new_model
from excite_solvers.results.session import Report
from excite_solvers.schema import Floats

# If reviews fall so far behind that the window outgrows this, its oldest rows count only in the log.
LARGEST_WINDOW = 4 * schedule.LONGEST_INTERVAL
HISTORY = 256
# Multiplications that a retuned model may spend on learning the rows that came during its review.
CATCH_UP_WORK = 3e5


@dataclass
class Agenda:
    """Where the reviews stand. Rows are counted from the start of the run."""

    dropped: int = 0  # Rows that have left the window.
    begin_at: int = 0
    due_at: int | None = None  # Set while a review is under way, as are the next two.
    covers: int = 0
    samples: int = 0
    history: list[tuple[int, float]] = field(default_factory=list)


class Engine:
    def __init__(self, config: SessionConfig, reviewer: Executor | None) -> None:
        self.config, self._reviewer = config, reviewer
        self.agenda = Agenda(begin_at=schedule.first_review(config))
        self.memory: Memory | None = None
        self.report = Report()
        self.reviewed_sensors = np.zeros(0)  # As they were when the review under way began.
        self._pending: schedule.PendingReview | None = None
        self.hold(new_rig(config), new_model(config, first_layout(config)))

    def hold(self, rig: Rig, model: Model) -> None:
        self.rig, self.model = rig, model
        self.handles = rig_handle(rig), model_handle(model)

    @property
    def filled(self) -> int:
        return int(self.rig.now["filled"][0])

    @property
    def issued_until(self) -> int:
        return int(self.rig.now["issued_until"][0])

    def issued(self, first: int, end: int) -> Floats:
        """The queued inputs for these ticks, leaving out those for which none was issued."""
        queue = self.rig.queue
        rows = queue[np.arange(max(first, 0), min(end, self.issued_until)) % len(queue)]
        return rows[~np.isnan(rows).any(axis=1)]

    def quiet_ticks(self) -> int:
        """How many plain steps can follow before anything here needs attention."""
        agenda = self.agenda
        next_event = agenda.begin_at - 1 if agenda.due_at is None else agenda.due_at
        return min(next_event - agenda.dropped, len(self.rig.window)) - self.filled

    def make_room(self, rows: int, queued: int) -> None:
        """For this many more rows of the window, after a gap of any length, and this many inputs queued."""
        rig, needed = self.rig, self.filled + rows + ticks.LONGEST_GAP
        if needed > len(rig.window):
            window = np.zeros((needed + min(needed, 4096), rig.window.shape[1]))
            window[: len(rig.window)] = rig.window
            rig = rig._replace(window=window)
        if queued + 2 > len(rig.queue):
            kept = np.arange(self.issued_until - len(rig.queue), self.issued_until)
            queue = np.full((2 * queued + 2, rig.queue.shape[1]), np.nan)
            queue[kept % len(queue)] = rig.queue[kept % len(rig.queue)]
            rig = rig._replace(queue=queue)
        if rig is not self.rig:
            self.hold(rig, self.model)

    def evidence(self, samples: int, rows: int | None = None) -> Evidence:
        window = self.rig.window[: self.filled if rows is None else rows]
        return Evidence(self.config, window[-LARGEST_WINDOW:].copy(), self.memory, samples)

    def begin_review(self, samples: int, seq: int) -> None:
        """Start a review if it is time for one."""
        agenda, rows = self.agenda, self.agenda.dropped + self.filled
        if agenda.due_at is None and rows >= agenda.begin_at:
            agenda.covers, agenda.samples = rows, samples
            agenda.due_at = rows + schedule.lag(self.config, self.filled)
            self.reviewed_sensors = self.rig.sensors.copy()
            self.submit(seq)

    def submit(self, seq: int) -> None:
        """Hand the review on the agenda to the reviewer. ``seq`` is the present tick."""
        evidence = self.evidence(self.agenda.samples, self.agenda.covers - self.agenda.dropped)
        evidence.window[-1, : len(self.config.inputs)] = np.nan  # As it was then, also after a restore.
        retire = max(0, len(evidence.window) - schedule.LONGEST_INTERVAL)
        work = partial(review, evidence, retire, self.reviewed_sensors, self.model.plain)
        # After a restore the review began some ticks ago, and has had none of their time.
        began = seq - (self.agenda.dropped + self.filled - self.agenda.covers)
        self._pending = schedule.PendingReview(work, self._reviewer, began, self.config.dt)

    def _due(self) -> schedule.PendingReview | None:
        due_at = self.agenda.due_at
        return self._pending if due_at is not None and self.agenda.dropped + self.filled >= due_at else None

    def awaited(self, seq: int) -> Future[Outcome] | None:
        due = self._due()
        return due.future if due and due.unfinished and due.can_wait(seq) else None

    def must_put_off(self, seq: int) -> bool:
        due = self._due()
        return due is not None and due.unfinished and not due.can_wait(seq)

    def finish_review(self) -> bool:
        """Let the review take effect if it is due, waiting for it if need be. Returns whether it did."""
        due, agenda = self._due(), self.agenda
        if due is None:
            return False
        outcome = due.outcome()
        self.report, self.memory, self._pending = outcome.report, outcome.memory, None
        covered = agenda.covers - agenda.dropped
        # While a sensor may be frozen, a model that has learned the frozen value must not be its judge.
        if outcome.working_model and not self.rig.now["strikes"][0]:
            self._take_over(outcome.working_model, covered)
        if outcome.report.accuracy is not None:
            kept = agenda.history if len(agenda.history) < HISTORY else agenda.history[::2]
            agenda.history = [*kept, (outcome.report.samples, outcome.report.accuracy)]
        agenda.due_at, agenda.begin_at = None, schedule.next_review(self.config, agenda.covers, self.report)

        retired, filled = max(0, covered - schedule.LONGEST_INTERVAL), self.filled
        if retired:
            self.rig.window[: filled - retired] = self.rig.window[retired:filled]
            self.rig.now["filled"] -= retired
            agenda.dropped += retired
        return True

    def _take_over(self, model: Model, covered: int) -> None:
        old, self.rig.now["suspect"] = self.model, -1
        if model.plain and old.plain and not model.now["learned"][0]:
            old.now["refresh_at"] = old.now["audited"] = 0
            learned = ("now", "origin", "held", "w", "fit", "controller_fit", "feedback")
            self.hold(self.rig, model._replace(**{name: getattr(old, name) for name in learned}))
        else:
            self.hold(self.rig, model)
            rows = self.rig.window[covered - 1 : self.filled]
            model.now["skip"] = max(model.now["skip"][0], len(rows) - CATCH_UP_WORK // len(model.fit.R) ** 2)
            ticks.relearn(*self.handles, rows)
