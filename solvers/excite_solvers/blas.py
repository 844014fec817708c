"""One BLAS thread for the length of a fit.

NumPy and SciPy each keep a pool of spinning threads, and on a fit's small matrices the two pools fight.
"""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

# The limit is the whole process's, so of fits that overlap, the first sets it and the last lifts it.
_lock, _limit, _holders = threading.Lock(), ExitStack(), 0


@functools.cache
def _pools() -> ThreadpoolController:
    from threadpoolctl import ThreadpoolController  # The light install lacks it.

    importlib.import_module("scipy.linalg")  # Only loaded libraries are found.
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_pools().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()
