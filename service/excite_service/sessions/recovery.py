"""Bringing an experiment back from its snapshot and its log. The log is the truth; a snapshot is a cache."""

from __future__ import annotations

from concurrent.futures import Executor

from excite_service.settings import Settings
from excite_service.store import Store, process_store
from excite_solvers.config import SessionConfig
from excite_solvers.online.experiment import Experiment


def save_snapshot(store: Store, id: str, revision: int, snapshot: bytes) -> None:
    store.sync()  # A power cut must never leave a snapshot that is ahead of its log.
    store.put_blob("sessions", id, "snapshot", revision.to_bytes(8) + snapshot)


def restore(
    store: Store, id: str, config: SessionConfig, reviewer: Executor | None
) -> tuple[Experiment, int]:
    """The experiment at its last usable snapshot, or else at its start, and that revision."""
    if stored := store.get_blob("sessions", id, "snapshot"):
        revision = int.from_bytes(stored[:8])
        if revision <= store.log_length(id) and (
            restored := Experiment.restore(config, stored[8:], reviewer)
        ):
            return restored, revision
    return Experiment(config, reviewer), 0


def replay(store: Store, id: str, experiment: Experiment, start: int, end: int) -> None:
    for entries in store.log_pieces(id, start, end):
        for entry in entries:
            experiment.replay(entry)


def rebuild_snapshot(settings: Settings, id: str, config: SessionConfig) -> tuple[int, bytes]:
    """The long way, for another process: after an upgrade it replays the whole log."""
    store = process_store(settings)
    experiment, revision = restore(store, id, config, None)
    end = store.log_length(id)
    replay(store, id, experiment, revision, end)
    return end, experiment.snapshot()
