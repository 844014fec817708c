"""How the kernels are compiled and cached."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def source_digest(*folders: Path) -> str:
    """A short hash that changes with any Python file under these folders."""
    sources = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


_DIGEST = source_digest(Path(__file__).parent)
# Not all of fastmath: it would remove the tests for NaN.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "fastmath": {"reassoc", "contract"},
}


def kernel(function: Function) -> Function:
    """Compile a function that other kernels call."""
    return cast(Function, njit(**_OPTIONS)(function))


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    # Numba watches only a function's own file. The digest in the cache's name covers its callees too.
    function.__qualname__ += f"_{_DIGEST}"
    return cast(Function, njit(cache=True, nogil=True, **_OPTIONS)(function))
