"""Processes for work that must not share the interpreter, or its priority, with the rigs' steps."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, InvalidStateError, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any, TypeVar

from excite.errors import UnavailableError

T = TypeVar("T")

_ATTEMPTS = 3
_PRELOAD = "excite_service.preload"
_CAN_FORK = sys.platform != "win32"
CONTEXT = multiprocessing.get_context("forkserver" if _CAN_FORK else "spawn")


def prepare_children() -> None:
    """Begin, in the background, the imports that all children share. Then each starts in milliseconds."""
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[variable] = "1"
    if _CAN_FORK:
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload([_PRELOAD])
        forkserver.ensure_running()


class Pool(Executor):
    """A process pool that replaces dead children, and whose children never outlive this process.

    A call may run more than once.
    """

    def __init__(self, size: int, niceness: int) -> None:
        self._make = partial(ProcessPoolExecutor, size, CONTEXT, become_child, (niceness,))
        self._pool = self._make()
        self._replacing = threading.Lock()
        self._size, self._closed = size, False

    def start(self) -> None:
        """Wait until every child runs, so that no later call has to start one."""
        for started in [self.submit(time.sleep, 0.02) for _ in range(self._size)]:
            started.result()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        outcome: Future[T] = Future()
        self._attempt(partial(fn, *args, **kwargs), outcome, _ATTEMPTS)
        return outcome

    def _attempt(self, call: Callable[[], T], outcome: Future[T], attempts: int) -> None:
        pool = self._pool
        try:
            running = pool.submit(call)
        except (RuntimeError, OSError) as error:  # Broken, shut down, or unable to start a child.
            running = Future()
            running.set_exception(BrokenProcessPool(error))
        running.add_done_callback(partial(self._settle, pool, call, outcome, attempts - 1))

    def _settle(
        self, pool: Executor, call: Callable[[], T], outcome: Future[T], attempts: int, ended: Future[T]
    ) -> None:
        error = BrokenProcessPool() if ended.cancelled() else ended.exception()
        if isinstance(error, BrokenProcessPool):
            if attempts and not self._closed and not outcome.cancelled():
                with self._replacing:
                    if self._pool is pool:
                        self._pool = self._make()
                return self._attempt(call, outcome, attempts)
            error = UnavailableError("The process for this work keeps dying. Check the server's memory.")
        with contextlib.suppress(InvalidStateError):  # The caller has lost interest.
            outcome.set_exception(error) if error else outcome.set_result(ended.result())
        return None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """End the children at once: all that they compute can be computed again."""
        self._closed = True
        for child in list((self._pool._processes or {}).values()):
            child.kill()
        self._pool.shutdown(wait, cancel_futures=cancel_futures)


def become_child(niceness: int) -> None:
    """What a process made by ``CONTEXT`` does first."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group.
    die_with_parent()
    if hasattr(os, "nice"):
        os.nice(niceness)
    if hasattr(os, "SCHED_BATCH"):  # Waking up then never takes the core from a step.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    importlib.import_module(_PRELOAD)


def die_with_parent() -> None:
    """End this child of ``multiprocessing`` as soon as its parent ends, even by ``kill -9``."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
