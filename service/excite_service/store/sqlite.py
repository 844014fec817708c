"""The embedded store. Logs have a database of their own, so that no other write shares their lock."""

from __future__ import annotations

import contextlib
import logging
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import orjson
from filelock import FileLock, Timeout

from excite.errors import InUseError, StorageFullError, UnavailableError
from excite_service.store.base import (
    STORE_FORMAT,
    Blob,
    Document,
    Kind,
    StaleError,
    Store,
    StoreError,
    check_format,
    missing,
)
from excite_solvers.errors import Error

logger = logging.getLogger(__name__)

DEFAULT_BUDGET = 20 * 10**9
# Disk space that only running rigs may use.
DISK_RESERVE = 200 * 10**6

_SCHEMAS = {
    "records": """
        CREATE TABLE IF NOT EXISTS records (
            kind TEXT, id TEXT, document BLOB NOT NULL, PRIMARY KEY (kind, id));
        CREATE TABLE IF NOT EXISTS chunks (
            kind TEXT, id TEXT, name TEXT, part INTEGER, data BLOB NOT NULL,
            PRIMARY KEY (kind, id, name, part),
            FOREIGN KEY (kind, id) REFERENCES records ON DELETE CASCADE);
    """,
    # An entry's key is its log's number, shifted by _REVISION_BITS, plus its revision.
    "logs": """
        CREATE TABLE IF NOT EXISTS logs (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE NOT NULL);
        CREATE TABLE IF NOT EXISTS entries (key INTEGER PRIMARY KEY, entry BLOB NOT NULL);
    """,
}
_LAYOUTS = {"records": "PRAGMA auto_vacuum = FULL", "logs": "PRAGMA page_size = 1024"}
_REVISION_BITS = 36
_LAST_REVISION = 2**_REVISION_BITS - 1
_CHUNK_BYTES = 2**20
_SYNC_SECONDS = 0.5
_WAL_RESTART_PAGES = 32_000


class SqliteStore(Store):
    shared = False
    medium = "disk space"

    def __init__(
        self, folder: Path, budget: int | None = None, *, serving: bool = False, sync_every_step: bool = False
    ) -> None:
        self.folder = folder.resolve()
        self.budget = budget or DEFAULT_BUDGET
        self._serving = serving
        self._idle: dict[str, list[sqlite3.Connection]] = {name: [] for name in _SCHEMAS}
        self._first_keys: dict[str, int] = {}
        self._owner = FileLock(self.folder / "server.lock", thread_local=False)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if serving:
                self._owner.acquire(timeout=0)
            for name in _SCHEMAS:
                self._prepare(name)
        except Timeout:
            raise InUseError(
                f"Another server is using {self.folder}. Stop it, or give this one its own --data folder."
            ) from None
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot keep data in {self.folder}: {error}. Check --data.") from error
        if serving:
            self._start_writing(sync_every_step)

    def _connect(self, name: str) -> sqlite3.Connection:
        db = sqlite3.connect(self.folder / f"{name}.db", 60, isolation_level=None, check_same_thread=False)
        db.executescript(
            "PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 50000000;"
            "PRAGMA secure_delete = OFF"
        )
        return db

    def _prepare(self, name: str) -> None:
        with contextlib.closing(self._connect(name)) as db:
            (found,) = db.execute("PRAGMA user_version").fetchone()
            check_format(found, str(self.folder))
            if not found:
                db.executescript(
                    f"{_LAYOUTS[name]}; PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {_SCHEMAS[name]}"
                    f"PRAGMA user_version = {STORE_FORMAT}; COMMIT"
                )

    @contextlib.contextmanager
    def _borrow(self, name: str) -> Iterator[sqlite3.Connection]:
        idle = self._idle[name]
        try:
            try:
                db = idle.pop()
            except IndexError:
                db = self._connect(name)
            try:
                with db:  # Commits what the caller began, or rolls it back.
                    yield db
            finally:
                idle.append(db)
        except sqlite3.OperationalError as error:
            raise _translated(error) from error

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._borrow("records") as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def _insert(self, kind: Kind, document: Document, blobs: Mapping[str, Blob]) -> None:
        id = document["id"]
        if kind == "sessions":
            self._write("INSERT INTO logs (id) VALUES (?)", id)
            self.sync()
        with self._transaction() as db:
            db.execute("INSERT INTO records VALUES (?, ?, ?)", (kind, id, orjson.dumps(document)))
            for name, data in blobs.items():
                _write_blob(db, kind, id, name, data)

    def get(self, kind: Kind, id: str) -> Document:
        with self._borrow("records") as db:
            return _read_record(db, kind, id)

    def update(self, kind: Kind, id: str, change: Callable[[Document], Document | None]) -> Document:
        with self._transaction() as db:
            if (changed := change(_read_record(db, kind, id))) is not None:
                row = (orjson.dumps(changed), kind, id)
                db.execute("UPDATE records SET document = ? WHERE kind = ? AND id = ?", row)
            return _read_record(db, kind, id)

    def delete(self, kind: Kind, id: str) -> None:
        with self._transaction() as db:
            if not db.execute("DELETE FROM records WHERE kind = ? AND id = ?", (kind, id)).rowcount:
                raise missing(kind, id)
        if kind == "sessions":
            self._delete_log(id)

    def _older(self, kind: Kind, cursor: str | None, count: int) -> list[Document]:
        with self._borrow("records") as db:
            query = "SELECT document FROM records WHERE kind = ? AND id < ? ORDER BY id DESC LIMIT ?"
            return [orjson.loads(row[0]) for row in db.execute(query, (kind, cursor or "~", count))]

    def put_blob(self, kind: Kind, id: str, name: str, data: Blob) -> None:
        with self._transaction() as db:
            _read_record(db, kind, id)
            _write_blob(db, kind, id, name, data)

    def get_blob(self, kind: Kind, id: str, name: str) -> bytes | None:
        with self._borrow("records") as db:
            query = "SELECT data FROM chunks WHERE kind = ? AND id = ? AND name = ? ORDER BY part"
            chunks = [row[0] for row in db.execute(query, (kind, id, name))]
        return b"".join(chunks) if chunks else None

    def _start_writing(self, sync_every_step: bool) -> None:
        self._writer = self._connect("logs")
        self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync_every_step else 'NORMAL'}")
        # A checkpoint waits for the disk, so it belongs to the syncing thread and never to a step.
        self._writer.execute("PRAGMA wal_autocheckpoint = 0")
        self._writing, self._syncing = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._syncer = threading.Thread(target=self._keep_synced, name="sync", daemon=True)
        self._syncer.start()
        with self._borrow("logs") as logs, self._borrow("records") as records:
            orphans = set(logs.execute("SELECT id FROM logs"))
            orphans -= set(records.execute("SELECT id FROM records WHERE kind = 'sessions'"))
        for (id,) in orphans:  # Left by a server that died while creating or deleting a session.
            self._delete_log(id)

    def _write(self, statement: str, *values: object) -> int:
        try:
            with self._writing:
                return self._writer.execute(statement, values).rowcount
        except sqlite3.OperationalError as error:
            raise _translated(error) from error

    def _first_key(self, id: str) -> int:
        if id not in self._first_keys:
            with self._borrow("logs") as db:
                row = db.execute("SELECT number FROM logs WHERE id = ?", (id,)).fetchone()
            if row is None:
                raise missing("sessions", id)
            self._first_keys[id] = row[0] << _REVISION_BITS
        return self._first_keys[id]

    async def append(self, id: str, revision: int, entry: bytes) -> None:
        try:
            self._write("INSERT INTO entries VALUES (?, ?)", self._first_key(id) + revision, entry)
        except sqlite3.IntegrityError:
            raise StaleError("The log already has this revision.") from None

    def log_length(self, id: str) -> int:
        first = self._first_key(id)
        with self._borrow("logs") as db:
            query = "SELECT (SELECT max(key) FROM entries WHERE key BETWEEN ? AND ?) FROM logs WHERE id = ?"
            row = db.execute(query, (first, first + _LAST_REVISION, id)).fetchone()
        if row is None:
            raise missing("sessions", id)
        return 0 if row[0] is None else row[0] - first + 1

    def read_log(self, id: str, start: int, count: int) -> list[bytes]:
        first = self._first_key(id)
        keys = (first + min(start, _LAST_REVISION), first + min(start + count, _LAST_REVISION))
        with self._borrow("logs") as db:
            query = "SELECT entry FROM entries WHERE key >= ? AND key < ? ORDER BY key"
            return [row[0] for row in db.execute(query, keys)]

    def _delete_log(self, id: str) -> None:
        """Delete in batches that each keep the rigs waiting for well under a millisecond."""
        first, start, count = self._first_key(id), 0, 1
        end = self.log_length(id)
        while start < end:
            began = time.perf_counter()
            self._write(
                "DELETE FROM entries WHERE key >= ? AND key < ?", first + start, first + start + count
            )
            start += count
            count = count * 2 if time.perf_counter() - began < 3e-4 else max(count // 2, min(count, 16))
            time.sleep(3e-4)
        self._write("DELETE FROM logs WHERE id = ?", id)
        self._first_keys.pop(id, None)

    def sync(self) -> None:
        with self._syncing, self._borrow("logs") as db:
            _, pages, _ = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if pages > _WAL_RESTART_PAGES:
                # The write-ahead file starts over only once a checkpoint has caught up, which under a steady
                # stream takes a short pause. The pass before it leaves that pause little to write.
                db.execute("PRAGMA wal_checkpoint(PASSIVE)")
                with self._writing:
                    db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _keep_synced(self) -> None:
        failing = False
        while not self._closing.wait(_SYNC_SECONDS):
            try:
                self.sync()
                failing = False
            except Error as error:
                if not failing:
                    logger.warning(error.detail)
                failing = True

    def used_bytes(self) -> int:
        query = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        with self._borrow("logs") as logs, self._borrow("records") as records:
            return sum(db.execute(query).fetchone()[0] for db in (logs, records))

    def room(self) -> int:
        # A blob is on disk twice for a moment: in the write-ahead file and in the database.
        return min(super().room(), (shutil.disk_usage(self.folder).free - DISK_RESERVE) // 2)

    def close(self) -> None:
        if self._serving:
            self._closing.set()
            self._syncer.join()
            self._writer.close()
        for idle in self._idle.values():
            while idle:
                idle.pop().close()
        self._owner.release()


def _read_record(db: sqlite3.Connection, kind: Kind, id: str) -> Document:
    row = db.execute("SELECT document FROM records WHERE kind = ? AND id = ?", (kind, id)).fetchone()
    if row is None:
        raise missing(kind, id)
    return orjson.loads(row[0])


def _write_blob(db: sqlite3.Connection, kind: Kind, id: str, name: str, data: Blob) -> None:
    view = memoryview(data).cast("B")
    db.execute("DELETE FROM chunks WHERE kind = ? AND id = ? AND name = ?", (kind, id, name))
    for part, start in enumerate(range(0, len(view) or 1, _CHUNK_BYTES)):
        row = (kind, id, name, part, view[start : start + _CHUNK_BYTES])
        db.execute("INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", row)


def _translated(error: sqlite3.OperationalError) -> Error:
    if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
        return StorageFullError("The server's disk is full. Free some space, then send this again.")
    return UnavailableError(
        f"The server cannot use its data folder ({error}). Check its disk, and try again."
    )
