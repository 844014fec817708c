"""What the ``sessions`` and ``jobs`` commands share: their options, and printing for people and scripts."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

import click

from excite_service.cli import token_option, url_option

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
limit_option = click.option(
    "--limit", default=50, show_default=True, type=click.IntRange(min=0), help="The newest N; 0 for all."
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command ``--url`` and ``--token``, and a client as its first argument."""

    @url_option
    @token_option
    @functools.wraps(command)
    def connected(url: str, token: str | None, **arguments: Any) -> None:
        from excite import Client

        with Client(url, token, timeout=120) as client:
            command(client, **arguments)

    return connected


def each(ids: Iterable[str], act: Callable[[str], str]) -> None:
    """Act on every id even if one fails: a typing slip must not leave the next rig running."""
    from excite import Error

    failed = False
    for id in ids:
        try:
            echo(act(id))
        except Error as error:
            failed = True
            click.echo(printable(f"Error: {id}: {error.detail}"), err=True)
    if failed:
        raise click.exceptions.Exit(1)


def printable(text: object) -> str:
    """A name may hold line breaks and escape sequences, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def echo(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line))


def echo_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def echo_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [["-" if cell is None else printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def percent(fraction: float | None) -> str | None:
    return None if fraction is None else f"{100 * fraction:.3g} %"


def moment(epoch: float) -> str:
    return f"{datetime.fromtimestamp(epoch):%Y-%m-%d %H:%M}"
