"""A warm, low-priority process that runs one task at a time, and can be killed in the middle of one.

Requests and answers are JSON. Data never pass through the parent: a task reads and writes the store itself.
"""

from __future__ import annotations

import contextlib
import faulthandler
import logging
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from excite_service.pool import CONTEXT, become_child
from excite_service.settings import Settings
from excite_solvers.errors import Error, TooLargeError

logger = logging.getLogger(__name__)


_WATCH_SECONDS = 0.1
# A child whose parent cannot stop it stops itself, this long after its time is up.
_GRACE_SECONDS = 10


class ChildDied(Exception):
    """The process ended before it answered."""


class TimeIsUp(Exception):
    """The task ran past its time, and its process was killed."""


class Child:
    """Not thread-safe, except for ``close``."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._process: Any = None
        self._closed = False

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.is_alive()

    def call(
        self, task: str, seconds: float, watch: Callable[[float], None] | None = None, /, **arguments: Any
    ) -> Any:
        """What the method ``task`` of ``Tasks`` returns or raises.

        ``watch`` is told the progress several times a second, and kills the process by raising.
        """
        try:
            if not self.alive:
                self._start()
            self._pipe.send_bytes(orjson.dumps({"task": task, "seconds": seconds, "arguments": arguments}))
            answer = self._answer(time.monotonic() + seconds, watch)
        except BaseException as error:
            self.kill()
            if isinstance(error, EOFError | OSError):
                raise ChildDied from error
            raise
        if "error" in answer:
            raise Error.from_problem(answer["error"])
        return answer["value"]

    def _start(self) -> None:
        self.kill()
        if self._closed:
            raise ChildDied
        self._pipe, theirs = CONTEXT.Pipe()
        context: Any = CONTEXT
        process = context.Process(target=_serve, args=(theirs, self._settings.model_dump_json()), daemon=True)
        with theirs:
            process.start()
        self._process = process

    def _answer(self, deadline: float, watch: Callable[[float], None] | None) -> dict[str, Any]:
        progress = 0.0
        while time.monotonic() < deadline:
            if self._closed:
                raise ChildDied
            if self._pipe.poll(_WATCH_SECONDS):
                message = orjson.loads(self._pipe.recv_bytes())
                if "progress" not in message:
                    return message
                progress = message["progress"]
            if watch:
                watch(progress)
        raise TimeIsUp

    def kill(self) -> None:
        """End the process. The next call starts another."""
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.join()
            self._pipe.close()

    def close(self) -> None:
        self._closed = True
        if process := self._process:
            process.kill()


def _serve(pipe: Any, settings_json: str) -> None:
    settings = Settings.model_validate_json(settings_json)
    become_child(int(os.environ.get("EXCITE_JOB_NICENESS", 10)))
    if sys.platform == "linux":
        _be_expendable()
    from excite_service.jobs.tasks import Tasks

    last_report = 0.0

    def report(fraction: float) -> None:
        nonlocal last_report
        if time.monotonic() > last_report + _WATCH_SECONDS and fraction >= 0:
            last_report = time.monotonic()
            pipe.send_bytes(orjson.dumps({"progress": float(fraction)}))

    tasks = Tasks(settings, report)
    with contextlib.suppress(EOFError, OSError), open(os.devnull, "w") as nowhere:
        while True:
            request = orjson.loads(pipe.recv_bytes())
            # This timer needs no interpreter, so it also ends native code that has outlived its parent.
            seconds = min(request["seconds"] + _GRACE_SECONDS, 1e6)
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            answer = _attempt(getattr(tasks, request["task"]), request["arguments"])
            faulthandler.cancel_dump_traceback_later()
            pipe.send_bytes(answer)


def _attempt(task: Callable[..., Any], arguments: dict[str, Any]) -> bytes:
    try:
        return orjson.dumps({"value": task(**arguments)})
    except Error as raised:
        error = raised
    except MemoryError:
        error = TooLargeError("This ran out of memory. Use fewer samples or channels, or a smaller model.")
    except Exception as raised:
        logger.exception("A task failed.")
        error = Error(f"This failed unexpectedly ({type(raised).__name__}). The server's log has the cause.")
    error.detail = error.detail[:4000].encode(errors="replace").decode()
    return orjson.dumps({"error": error.problem()}, default=str)


def _be_expendable() -> None:
    """Be the first to go when memory runs out, and die with the parent even inside native code."""
    import fcntl

    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    parent = multiprocessing.parent_process()
    assert parent is not None
    with contextlib.suppress(OSError):  # The kernel sends SIGIO, which is fatal, when this pipe closes.
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
