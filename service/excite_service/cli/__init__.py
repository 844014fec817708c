"""The ``excite`` command. Subcommand ``x`` is the function ``x`` of the module ``x``, loaded on demand."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import click

# The summaries stand here so that --help loads none of the modules.
COMMANDS = {
    "demo": "Identify a simulated aircraft through a real server.",
    "serve": "Run the server: sessions, jobs and the dashboard.",
    "worker": "Run batch jobs for the servers that share a Redis.",
    "fit": "Fit a model to log files, with no server.",
    "bridge": "Connect a rig that speaks UDP or serial.",
    "sessions": "List, show, stop, export and delete sessions.",
    "jobs": "List, show, cancel, export and delete jobs.",
}


def option(flag: str, *names: str, **settings: Any) -> Callable[[Any], Any]:
    """A click option that can also be set from the environment: ``--read-token`` by EXCITE_READ_TOKEN."""
    variable = "EXCITE_" + flag.removeprefix("--").replace("-", "_").upper()
    settings = {"envvar": variable, "show_envvar": True, "show_default": True, **settings}
    return click.option(flag, *names, **settings)


url_option = option("--url", default="http://127.0.0.1:8750", help="The server's address.")
token_option = option("--token", help="The server's token. The variable keeps it out of process lists.")
storage_option = option(
    "--storage-mb",
    type=float,
    help="Past this, new sessions, uploads and jobs are refused.  [default: 20000, or 2000 on Redis]",
)
job_seconds_option = option("--job-seconds", default=3600.0, help="The longest that a job may run.")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        from excite_solvers.errors import Error

        try:
            return super().invoke(ctx)
        except Error as error:
            raise click.ClickException(error.detail) from error
        except BrokenPipeError:
            raise  # click ends quietly on this.
        except OSError as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            raise click.ClickException(
                f"This needs the package {error.name!r}. Install Excite with all its dependencies."
            ) from error


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="excite")
def main() -> None:
    """Online active system identification for hardware-in-the-loop rigs."""
