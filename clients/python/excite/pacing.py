"""What surrounds a rig loop: its clock, its progress bar, and its way out."""

from __future__ import annotations

import contextlib
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from excite_solvers.errors import Error

if TYPE_CHECKING:
    from excite.session import Session

logger = logging.getLogger("excite")

_ATTEMPTS = 5


class Clock:
    """Tick ``first`` begins now. Unless ``paced``, each tick begins when the one before is done."""

    def __init__(self, dt: float, first: int, paced: bool) -> None:
        self.dt, self.paced = dt, paced
        self._origin = time.perf_counter() - first * dt

    def moment(self, tick: float) -> float:
        return self._origin + tick * self.dt

    def now(self) -> float:
        """The present, in ticks."""
        return (time.perf_counter() - self._origin) / self.dt

    def sleep_until(self, tick: float) -> None:
        if self.paced and (seconds := self.moment(tick) - time.perf_counter()) > 0:
            time.sleep(seconds)

    def next_tick(self, seq: int) -> int:
        """Wait for the tick after ``seq``. Skip any that is half over, since its sample would be mistimed."""
        seq += 1
        while self.paced:
            self.sleep_until(seq)
            nearest = int(self.now() + 0.5)
            if nearest <= seq:
                break
            seq = nearest
        return seq


@contextlib.contextmanager
def real_time(paced: bool) -> Iterator[None]:
    """Keep other threads from holding the interpreter for ticks on end, and let SIGTERM end at rest."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, 1e-4) if paced else interval)
    ours = threading.current_thread() is threading.main_thread()
    names = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if ours and hasattr(signal, name)]
    fatal = [number for number in names if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        sys.setswitchinterval(interval)


def insist(action: Callable[[], object], cause: BaseException) -> bool:
    """Take one step of the way to rest. Neither a second Ctrl-C nor a passing fault may cut that short."""
    for _ in range(_ATTEMPTS):
        try:
            action()
            return True
        except BaseException as error:
            failure = error
    cause.add_note(f"THE RIG MAY NOT BE AT REST. The ramp to rest failed with {failure!r}")
    return False


@contextlib.contextmanager
def progress_bar(session: Session, show: bool | None) -> Iterator[None]:
    """Draw from another thread, so that a slow terminal costs no tick. None: only on a terminal."""
    if not (sys.stderr is not None and sys.stderr.isatty() if show is None else show):
        yield
        return
    from tqdm import tqdm

    goal = session.config.stop.accuracy
    total = None if goal else session.config.stop.max_samples
    bar = tqdm(desc=session.config.name or "Identifying", total=total, unit=" samples")
    over = threading.Event()

    def draw() -> None:
        with contextlib.suppress(Error):
            status = session.status(fresh=False)
            reached = "" if status.accuracy is None else f", accuracy {status.accuracy:.2%}"
            bar.n = status.samples
            bar.set_postfix_str(status.verdict + reached + (f", goal {goal:.2%}" if goal else ""))

    def keep_drawing() -> None:
        while not over.wait(0.5):
            draw()
        draw()

    drawer = threading.Thread(target=keep_drawing, name="progress", daemon=True)
    drawer.start()
    try:
        yield
    finally:
        over.set()
        drawer.join(1)
        bar.close()
