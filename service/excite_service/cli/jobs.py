"""``excite jobs``."""

from __future__ import annotations

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from excite_service.cli import terminal
from excite_service.cli.terminal import json_option, limit_option, moment, with_client, yes_option

if TYPE_CHECKING:
    from excite import Client
    from excite.jobs import Job


@click.group()
def jobs() -> None:
    """List, show, cancel, export and delete the batch jobs on a server."""


def _state(job: Job) -> str:
    return f"running {job.progress or 0:.0%}" if job.state == "running" else job.state


@jobs.command("list")
@limit_option
@json_option
@with_client
def list_jobs(client: Client, limit: int, as_json: bool) -> None:
    """List jobs, newest first."""
    found = list(islice(client.jobs(), limit or None))
    if as_json:
        return terminal.echo_json([job.status.model_dump(mode="json") for job in found])
    rows = [(job.id, _state(job), job.method, moment(job.created), job.source_name) for job in found]
    return terminal.echo_table([("ID", "STATE", "METHOD", "CREATED", "DATA"), *rows])


@jobs.command()
@click.argument("id")
@json_option
@with_client
def show(client: Client, id: str, as_json: bool) -> None:
    """Show a job, with its result or the reason that it failed."""
    job = client.job(id)
    if as_json:
        return terminal.echo_json(job.status.model_dump(mode="json"))
    source = f"session {job.session}" if job.session else f"dataset {job.dataset}"
    terminal.echo_table(
        [
            ("Job", job.id),
            ("Method", " ".join([job.method, *(f"{key}={value}" for key, value in job.params.items())])),
            ("Data", f"{job.source_name} ({source})"),
            ("Created", moment(job.created)),
            ("State", _state(job) + (f": {job.error['detail']}" if job.error else "")),
        ]
    )
    return terminal.echo("", *job.summary.splitlines()) if job.summary else None


@jobs.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@with_client
def cancel(client: Client, ids: tuple[str, ...]) -> None:
    """Cancel queued or running jobs."""

    def cancel_one(id: str) -> str:
        job = client.job(id)
        job.cancel()
        return f"{id}: {job.state}"

    terminal.each(ids, cancel_one)


jobs.add_command(
    click.Command("stop", callback=cancel.callback, params=cancel.params, help="The same as cancel.")
)


@jobs.command()
@click.argument("id")
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .json or .mat file, or .csv for a designed input. Default: JSON on standard output.",
)
@with_client
def export(client: Client, id: str, out: Path | None) -> None:
    """Save a job's result."""
    from excite.export import save

    job = client.job(id)
    if job.result is None:
        raise click.ClickException(f"Job {id} has no result: its state is {job.state}.")
    if out:
        save(job.result, out)
    else:
        terminal.echo_json(job.result.model_dump(mode="json"))


@jobs.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@yes_option
@with_client
def delete(client: Client, ids: tuple[str, ...], yes: bool) -> None:
    """Delete ended jobs and their results for good."""

    def delete_one(id: str) -> str:
        job = client.job(id)
        if not (yes or click.confirm(f"Delete job {id} ({job.method}) and its result for good?")):
            return f"{id}: kept"
        job.delete()
        return f"{id}: deleted"

    terminal.each(ids, delete_one)
