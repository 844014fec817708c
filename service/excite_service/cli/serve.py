"""``excite serve``."""

from __future__ import annotations

from typing import Any

import click

from excite_service.cli import job_seconds_option, option, storage_option, token_option


@click.command()
@option("--host", default="127.0.0.1", help="The address to listen on. Any but loopback needs a token.")
@option("--port", default=8750, help="0 picks a free one.")
@option("--data", default="excite-data", metavar="DIR", help="Where to keep the data, without --redis.")
@option("--redis", metavar="URL", help="Keep the data in this Redis, and leave jobs to `excite worker`.")
@option("--workers", default=1, help="Jobs run at once, without --redis.")
@token_option
@option("--read-token", help="A second token that can only read, for dashboards.")
@option("--allow-host", multiple=True, metavar="NAME", help="A DNS name that clients use; * for any.")
@option("--max-sessions", default=1000, help="Sessions active at once.")
@storage_option
@option("--sync-every-step", is_flag=True, help="Wait for the disk before each reply, not twice a second.")
@job_seconds_option
def serve(**options: Any) -> None:
    """Run the server: sessions, jobs and the dashboard."""
    from excite_service.server import run_server
    from excite_service.settings import Settings

    run_server(Settings.parse(options), lambda url: click.echo(f"Excite is ready at {url}"))
