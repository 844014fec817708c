"""What the sessions of one server share."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from excite_service.settings import Settings
from excite_service.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Resources:
    settings: Settings
    store: Store
    reviewers: Executor  # For the fits that rigs wait for.
    readers: Executor  # For the fits and exports that people wait for.
    planners: Executor = field(default_factory=lambda: ThreadPoolExecutor(4, "blocks"))

    async def elsewhere(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a function in a reader's process."""
        return await asyncio.wrap_future(self.readers.submit(function, *arguments))
