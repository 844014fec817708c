"""Reading a session's samples back, in pages of bounded cost."""

from __future__ import annotations

from collections.abc import Iterator

from excite.logs import Log, csv_rows, decode_pieces
from excite.transport import to_json
from excite_service.settings import Settings
from excite_service.store import Store, process_store
from excite_solvers.config import SessionConfig
from excite_solvers.online.log import decode

# A cursor names a revision, and the rows to skip from there on.
CURSOR_PATTERN = r"^[0-9]{1,10}-[0-9]{1,9}$"
_MOST_VALUES = 500_000


def _page(
    store: Store, id: str, config: SessionConfig, cursor: str | None, limit: int, end: int | None
) -> tuple[Log, str | None]:
    start, skip = map(int, (cursor or "0-0").split("-"))
    room = min(limit, _MOST_VALUES // (2 * len(config.inputs) + len(config.outputs)))
    parts = []
    for offset, log in decode_pieces(config, store.log_pieces(id, start, end)):
        parts.append(log.rows(skip, skip + room))
        if len(log.seq) > skip + room:
            return Log.join(config, parts), f"{start + offset}-{skip + room}"
        room, skip = room - len(parts[-1].seq), max(0, skip - len(log.seq))
    return Log.join(config, parts), None


def json_page(settings: Settings, id: str, config: SessionConfig, cursor: str | None, limit: int) -> bytes:
    log, following = _page(process_store(settings), id, config, cursor, limit, None)
    return to_json({**log._asdict(), "next": following})


def csv_page(
    settings: Settings, id: str, config: SessionConfig, cursor: str | None, end: int
) -> tuple[bytes, str | None]:
    log, following = _page(process_store(settings), id, config, cursor, 50_000, end)
    return csv_rows(config, log), following


def latest(store: Store, id: str, config: SessionConfig, ticks: int, end: int) -> bytes:
    """The last ticks before revision ``end``, as a page. It reads little more of the log than they take."""
    pieces = list(_pieces_backward(store, id, config, ticks, end))
    entries = [entry for piece in reversed(pieces) for entry in piece]
    log = Log.join(config, (log for _, log in decode_pieces(config, [entries] if entries else [])))
    return to_json({**log.rows(-ticks, None)._asdict(), "next": None})


def _pieces_backward(
    store: Store, id: str, config: SessionConfig, ticks: int, end: int
) -> Iterator[list[bytes]]:
    count = 2
    while end > 0 and ticks > 0:
        start = max(0, end - count)
        entries = store.read_log(id, start, end - start)
        yield entries
        found = len(decode(config, entries).seq)
        ticks, end = ticks - found, start
        count = min(16 * count, 1000, 1 + ticks * count // max(found, 1))
