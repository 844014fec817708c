"""``excite bridge``."""

from __future__ import annotations

import contextlib
import logging
import signal
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from excite_service.cli import option, token_option, url_option

if TYPE_CHECKING:
    from excite import SessionConfig
    from excite.bridge import Bridge, FrameFormat


def _address(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise click.BadParameter("give HOST:PORT, such as 127.0.0.1:9750.")
    return host.strip("[]"), int(port)


@click.command()
@option(
    "--config",
    "path",
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A session configuration in TOML.",
)
@url_option
@token_option
@option("--udp", metavar="HOST:PORT", callback=_address, help="Listen here for the rig's datagrams.")
@option("--rig", metavar="HOST", help="The only host that may become the rig. Default: the first to speak.")
@option("--serial", metavar="DEVICE", help="Talk to the rig on this serial line.")
@option("--baud", default=115200, type=click.IntRange(min=1), help="Speed of the serial line.")
@option("--values", default="float64", type=click.Choice(["float64", "float32"]), help="Type of y and u.")
@option("--byte-order", default="little", type=click.Choice(["little", "big"]), help="LabVIEW's is big.")
@option(
    "--patience",
    default=1.0,
    type=click.FloatRange(min=0),
    help="Seconds to wait for the server while the rig itself waits, as a simulation does.",
)
def bridge(
    path: Path,
    url: str,
    token: str | None,
    udp: tuple[str, int] | None,
    rig: str | None,
    serial: str | None,
    baud: int,
    values: Literal["float64", "float32"],
    byte_order: Literal["little", "big"],
    patience: float,
) -> None:
    """Run one session for a rig that speaks packed frames over UDP or a serial line.

    Exits with 0 when the run has finished, and 1 if it was aborted. Ctrl-C ramps the rig to rest first.
    """
    from excite import Client, Error
    from excite.bridge import Bridge, FrameFormat, SerialPort, UdpPort

    if (udp is None) == (serial is None):
        raise click.UsageError("Give one of --udp and --serial.")
    if rig and serial:
        raise click.UsageError("--rig goes with --udp.")
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    config = _read_config(path)
    frames = FrameFormat(config, values, byte_order)
    if serial:
        _warn_of_slow_line(config, frames, baud)
    # The port first, so that one in use leaves no empty session behind.
    port = UdpPort(*udp, rig) if udp else SerialPort(str(serial), frames, baud)
    with contextlib.closing(port), Client(url, token) as client:
        session = client.create_session(config)
        relay = Bridge(session, port, frames, patience=patience)
        _stop_on_signals(relay)
        click.echo(f"Session {session.id}: {client.transport.url}/#/sessions/{session.id}")
        click.echo(f"Frames have {frames.description}; answers have {frames.answer_size} bytes.")
        click.echo(f"Waiting for the rig on {port.name}")
        relay.run()

        faults = {**relay.counts, f"ignored {'datagrams' if udp else 'bytes'}": port.ignored}
        if any(faults.values()):
            click.echo("Frames: " + ", ".join(f"{n:,} {kind}" for kind, n in faults.items() if n))
        if relay.error:
            raise click.ClickException(str(relay.error))
        reason = ""
        with contextlib.suppress(Error):
            status = session.status(fresh=False)
            reason = f" after {status.samples:,} samples: {status.reason}"
        if relay.state != "finished":
            raise click.ClickException(f"The run was aborted{reason}")
        click.echo(f"The run finished{reason}")


def _read_config(path: Path) -> SessionConfig:
    from excite import InvalidInputError, SessionConfig

    try:
        return SessionConfig.parse(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise click.ClickException(f"{path} is not TOML in UTF-8: {error}") from None
    except InvalidInputError as error:
        raise click.ClickException(f"{path}: {error.detail}") from None


def _warn_of_slow_line(config: SessionConfig, frames: FrameFormat, baud: int) -> None:
    """Only a warning, because a USB device may ignore its baud rate."""
    from excite.bridge.envelope import HEAD, TAIL

    seconds = 10 * (frames.request_sizes[-1] + frames.answer_size + 2 * (HEAD + TAIL)) / baud
    if seconds > (config.delay + 1) * config.dt:
        click.echo(
            f"At {baud} baud a frame and its answer take {1000 * seconds:.3g} ms, so answers will be late. "
            "Raise --baud or delay, or use --values float32.",
            err=True,
        )


def _stop_on_signals(relay: Bridge) -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # One that is ignored stays so: that is how nohup works.
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            signal.signal(getattr(signal, name), lambda *_: relay.stop())
