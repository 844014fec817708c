"""When reviews start and take effect. Both are counted in ticks, so that a run is reproducible."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import suppress

from excite_solvers.config import SessionConfig
from excite_solvers.estimation.accuracy import LONGEST_MODE
from excite_solvers.online.review import Outcome
from excite_solvers.online.rig_state import limited_outputs
from excite_solvers.results.session import Report

# A review starts at least this often, and the window keeps this many rows after one.
LONGEST_INTERVAL = 8192
# Wall time over rig time. Outside this range a client is a simulation or a script, and can wait.
REAL_TIME = (0.85, 2.0)


def _only_informs(config: SessionConfig) -> bool:
    """Whether the run hardly depends on its reviews, which can then be fewer."""
    return config.model.kind == "state" and not config.stop.accuracy and not len(limited_outputs(config))


def first_review(config: SessionConfig) -> int:
    return max(128 if _only_informs(config) else 64, 8 * (len(config.inputs) + len(config.outputs)))


def next_review(config: SessionConfig, rows: int, report: Report) -> int:
    """The row count at which to look again, after a review of ``rows``."""
    growth, goal, forgetting = (
        3.0 if _only_informs(config) else 1.5,
        config.stop.accuracy,
        config.model.forgetting,
    )
    if goal and report.accuracy:
        # Aim a little short of where the figure will meet the goal. It falls with the root of the samples,
        # and far faster in a short run, where most of it is what a slow mode could hide.
        steepness = 0.5 + 2 * LONGEST_MODE / (LONGEST_MODE + rows) * (config.model.kind == "io")
        soonest = 1.05 if report.verdict == "trusted" else 1.2
        growth = min(growth, max(soonest, 0.8 * (report.accuracy / goal) ** (1 / steepness)))
    remembered = max(256, 1 / (1 - forgetting)) if forgetting < 1 else math.inf
    return rows + int(min(rows * (growth - 1), remembered, LONGEST_INTERVAL))


def lag(config: SessionConfig, window_rows: int) -> int:
    """Ticks for which a rig in real time runs on while a review of this size is computed."""
    channels = len(config.inputs) + len(config.outputs)
    size = (channels / 2) ** 1.5 if config.model.kind == "io" else max(1.0, channels / 3)
    seconds = (0.15 + 1e-4 * window_rows) * min(size, 20)
    return min(math.ceil(seconds / config.dt), LONGEST_INTERVAL)


class PendingReview:
    """A review under way. Without an executor, or if that breaks down, it is computed when it is needed."""

    def __init__(self, work: Callable[[], Outcome], executor: Executor | None, seq: int, dt: float) -> None:
        self._work, self._dt = work, dt
        self._began = time.monotonic(), seq
        self._decided: tuple[int, bool] | None = None
        self.future: Future[Outcome] | None = None
        with suppress(BrokenExecutor):
            self.future = executor.submit(work) if executor else None

    @property
    def unfinished(self) -> bool:
        return self.future is not None and not self.future.done()

    def can_wait(self, seq: int) -> bool:
        """False if the rig keeps to the clock, and so would miss ticks by waiting."""
        if self._decided is None or self._decided[0] != seq:
            wall, rig = time.monotonic() - self._began[0], (seq - self._began[1]) * self._dt
            self._decided = seq, not REAL_TIME[0] * rig <= wall <= REAL_TIME[1] * rig
        return self._decided[1]

    def outcome(self) -> Outcome:
        with suppress(BrokenExecutor, CancelledError):
            if self.future:
                return self.future.result()
        return self._work()
