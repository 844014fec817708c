"""``excite worker``."""

from __future__ import annotations

import contextlib
import signal
import time
from typing import Any

import click

from excite_service.cli import job_seconds_option, option


@click.command()
@option("--redis", metavar="URL", required=True, help="The Redis that the servers use.")
@option("--workers", default=1, type=click.IntRange(min=1), help="Jobs run at once, one core each.")
@job_seconds_option
def worker(**options: Any) -> None:
    """Run batch jobs for the servers that share a Redis. Stopping it puts its jobs back in the queue."""
    from excite_service.jobs.ledger import Ledger
    from excite_service.jobs.workers import Workers
    from excite_service.pool import prepare_children
    from excite_service.settings import Settings
    from excite_service.store import open_store

    settings = Settings.parse(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.closing(open_store(settings)) as store, contextlib.suppress(KeyboardInterrupt):
        prepare_children()
        with Workers(settings, Ledger(store), settings.workers):
            click.echo("Excite's worker is taking jobs.", err=True)
            while True:
                time.sleep(3600)
