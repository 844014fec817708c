"""``excite demo``."""

from __future__ import annotations

import contextlib
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import click
import numpy as np

import excite
from excite_service.pool import die_with_parent
from excite_service.settings import Settings
from excite_solvers.plants import Plant, SimulatedRig, published_plants
from excite_solvers.schema import Floats

SAMPLES = 500
RUNS = 8
PLANNERS = {"lookahead": "Excite", "greedy": "The poster's rule", "random": "Random input"}


@click.command()
@click.option("--watch", is_flag=True, help="Fly the first run in real time, and keep the dashboard open.")
def demo(watch: bool) -> None:
    """Identify a simulated aircraft through a real server."""
    plant = published_plants()["l1011_aircraft"]
    click.echo("Starting a server...")
    with _server(workers=int(watch)) as url, excite.Client(url, token="") as client:
        click.echo(f"Dashboard: {url}/" + ("" if watch else "  (--watch gives you time to look)"))
        click.echo(
            f"\nIdentifying the L-1011 aircraft: {len(plant.A)} states, {plant.B.shape[1]} inputs within "
            f"+-1, {SAMPLES} samples a run, {RUNS} runs with each planner."
        )
        if watch:
            _fly(client, plant, "lookahead", seed=RUNS, watch=True)
        models = {
            planner: [_fly(client, plant, planner, seed).model() for seed in range(RUNS)]
            for planner in PLANNERS
        }
        _report(plant, models)
        if watch and sys.stdin.isatty():
            click.pause("\nThe dashboard stays open until you press a key.")


def _fly(client: excite.Client, plant: Plant, planner: str, seed: int, watch: bool = False) -> excite.Session:
    config = plant.config(
        name=f"L-1011: {PLANNERS[planner]}, " + ("in real time" if watch else f"run {seed + 1}"),
        model={"kind": "state"},
        planner={"kind": planner, "criterion": "A"},
        stop={"max_samples": SAMPLES},
        seed=seed,
    )
    rig = SimulatedRig(plant, seed)

    def apply(u: Floats) -> None:
        rig.apply(u)
        if watch:
            time.sleep(plant.dt)

    with client.create_session(config) as session:
        if watch:
            click.echo(f"Watch the first at {client.transport.url}/#/sessions/{session.id}")
        session.run(rig.measure, apply, paced=False, progress=None if watch else False)
    return session


def _report(plant: Plant, models: dict[str, list[excite.LinearModel]]) -> None:
    errors = {
        planner: np.mean(
            [np.sum((each.A - plant.A) ** 2) + np.sum((each.B - plant.B) ** 2) for each in found]
        )
        for planner, found in models.items()
    }
    click.echo(f"\n{'Planner':<20}{'Mean squared error of (A, B)':>30}{'Against Excite':>17}")
    for planner, error in errors.items():
        click.echo(f"{PLANNERS[planner]:<20}{error:>30.2e}{error / errors['lookahead']:>16.1f}x")
    model = models["lookahead"][0]
    click.echo(f"\nPoles from Excite's first run\n{'found':>18}{'true':>20}")
    found = np.linalg.eigvals(model.A).astype(complex)
    for pole in np.sort_complex(np.linalg.eigvals(plant.A)):
        click.echo(f"{found[np.argmin(abs(found - pole))]:>18.4f}{pole:>20.4f}")


@contextlib.contextmanager
def _server(workers: int) -> Iterator[str]:
    """A server process on a free loopback port, with its data in a temporary folder."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="excite-demo-", ignore_cleanup_errors=True) as folder:
        process = context.Process(
            target=_serve, args=(Settings(port=0, data=Path(folder), workers=workers), theirs)
        )
        process.start()
        theirs.close()
        try:
            try:
                url = ours.recv()
            except EOFError:
                raise click.ClickException("The server did not start. Its message is above.") from None
            yield url
        finally:
            process.terminate()
            process.join()


def _serve(settings: Settings, pipe: Connection) -> None:
    from excite_service.server import run_server

    die_with_parent()
    run_server(settings, pipe.send)
