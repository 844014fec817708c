"""``excite sessions``."""

from __future__ import annotations

from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from excite_service.cli import terminal
from excite_service.cli.terminal import json_option, limit_option, moment, percent, with_client, yes_option

if TYPE_CHECKING:
    from excite import Client


@click.group()
def sessions() -> None:
    """List, show, stop, export and delete the sessions on a server."""


def _heard(idle_s: float | None) -> str:
    return "never" if idle_s is None else f"{timedelta(seconds=round(idle_s))} ago"


@sessions.command("list")
@limit_option
@json_option
@with_client
def list_sessions(client: Client, limit: int, as_json: bool) -> None:
    """List sessions, newest first."""
    found = list(islice(client.sessions(), limit or None))
    if as_json:
        return terminal.echo_json([session.model_dump(mode="json") for session in found])
    header = ("ID", "STATE", "VERDICT", "ACCURACY", "SAMPLES", "RIG HEARD", "NAME")
    rows = [
        (s.id, s.state, s.verdict, percent(s.accuracy), f"{s.samples:,}", _heard(s.idle_s), s.name)
        for s in found
    ]
    return terminal.echo_table([header, *rows])


@sessions.command()
@click.argument("id")
@json_option
@with_client
def show(client: Client, id: str, as_json: bool) -> None:
    """Show a session's state, verdict and findings."""
    status = client.session(id).status()
    if as_json:
        return terminal.echo_json(status.model_dump(mode="json"))
    goal = f" (goal {percent(status.stop.accuracy)})" if status.stop.accuracy else ""
    return terminal.echo_table(
        [
            ("Session", status.id),
            ("Name", status.name),
            ("Created", moment(status.created)),
            ("State", status.state + (f": {status.reason}" if status.reason else "")),
            ("Inputs", ", ".join(channel.name for channel in status.config.inputs)),
            ("Outputs", ", ".join(channel.name for channel in status.config.outputs)),
            ("Samples", f"{status.samples:,}, one every {status.dt:g} s"),
            ("Rig heard", _heard(status.idle_s)),
            ("Verdict", status.verdict),
            ("Accuracy", (percent(status.accuracy) or "unknown") + goal),
            *(("Finding", finding.message) for finding in status.findings),
        ]
    )


@sessions.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@with_client
def stop(client: Client, ids: tuple[str, ...]) -> None:
    """Stop runs. Each rig's next replies ramp to rest."""
    terminal.each(ids, lambda id: f"{id}: {client.session(id).stop().state}")


@sessions.command()
@click.argument("id")
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv file for the log, or .json or .mat for the model. Default: the log on standard output.",
)
@with_client
def export(client: Client, id: str, out: Path | None) -> None:
    """Save a session's log or its model."""
    suffix = out.suffix.lower() if out else ".csv"
    if suffix not in (".csv", ".json", ".mat"):
        raise click.BadParameter(
            "end it in .csv for the log, or .json or .mat for the model.", param_hint="--out"
        )
    session = client.session(id)
    if out is None:
        for piece in session.csv():
            click.echo(piece, nl=False)
    elif suffix == ".csv":
        session.export(out)
    else:
        from excite.export import save

        save(session.model(), out)


@sessions.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@yes_option
@with_client
def delete(client: Client, ids: tuple[str, ...], yes: bool) -> None:
    """Delete ended sessions and their logs for good."""

    def delete_one(id: str) -> str:
        session = client.session(id)
        if not (yes or click.confirm(f"Delete session {id} {session.config.name!r} and its log for good?")):
            return f"{id}: kept"
        session.delete()
        return f"{id}: deleted"

    terminal.each(ids, delete_one)
