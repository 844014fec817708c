"""How a server or worker is set up."""

from __future__ import annotations

import ipaddress
from pathlib import Path

from pydantic import Field

from excite_solvers.schema import Strict

MAX_MESSAGE_BYTES = 4 * 2**20
MAX_UPLOAD_BYTES = 512 * 2**20


class Settings(Strict):
    """The options of ``excite serve``. They reach child processes by pickle or as JSON."""

    host: str = "127.0.0.1"
    port: int = Field(default=8750, ge=0, le=65535)
    data: Path = Path("excite-data")
    redis: str | None = Field(default=None, repr=False)
    workers: int = Field(default=1, ge=0, le=256)
    token: str | None = Field(default=None, repr=False)
    read_token: str | None = Field(default=None, repr=False)
    allow_host: tuple[str, ...] = ()
    max_sessions: int = Field(default=1000, ge=1)
    storage_mb: float | None = Field(default=None, gt=0)
    sync_every_step: bool = False
    job_seconds: float = Field(default=3600, gt=0)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
