"""The contract that every store keeps.

A store holds *records* (small JSON documents), the *blobs* that belong to a record, and one *log* for each
session. What a call has written survives the death of any process. No write to a record or a blob, however
large, holds up an append to a log.

Every method but ``append`` blocks, and may be called from any thread. While the store cannot be reached they
raise ``UnavailableError``, and ``StorageFullError`` when it has no room left.
"""

from __future__ import annotations

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from excite.errors import NotFoundError, StorageFullError
from excite_solvers.errors import Error

STORE_FORMAT = 1

Kind = Literal["sessions", "datasets", "jobs"]
Document = dict[str, Any]
Blob = bytes | memoryview

# Reading a log in pieces of about this size keeps memory flat, and Redis free for the rigs.
_LOG_PIECE_BYTES = 2**18


class StaleError(Error):
    """An append named a revision that the log already has: another replica got there first."""

    code = "stale_replica"
    status = 503


class StoreError(Error):
    """The store cannot be used as it is set up."""

    code = "unusable_store"


class Page(NamedTuple):
    items: list[Document]
    next: str | None  # The cursor of the following page.


class Store(ABC):
    shared: bool  # Whether other servers may write to the same logs.
    budget: int  # Bytes.
    medium: str  # What it can run out of, in words.

    def create(self, kind: Kind, document: Document, blobs: Mapping[str, Blob] | None = None) -> Document:
        """Store a record together with its blobs, all or nothing. Returns it, with ``id`` and ``created``."""
        now = time.time_ns()
        # The time comes first so that ids sort by age.
        document = {**document, "id": f"{now // 1000:013x}{secrets.token_hex(3)}", "created": now / 1e9}
        self._insert(kind, document, blobs or {})
        return document

    @abstractmethod
    def _insert(self, kind: Kind, document: Document, blobs: Mapping[str, Blob]) -> None: ...

    @abstractmethod
    def get(self, kind: Kind, id: str) -> Document:
        """Raises ``NotFoundError``."""

    @abstractmethod
    def update(self, kind: Kind, id: str, change: Callable[[Document], Document | None]) -> Document:
        """Atomically replace a record by ``change(record)``, and return what is then stored.

        ``change`` may run more than once. It leaves the record alone by returning None or by raising.
        """

    @abstractmethod
    def delete(self, kind: Kind, id: str) -> None:
        """Remove a record with its blobs and its log. Raises ``NotFoundError``."""

    def page(self, kind: Kind, cursor: str | None = None, limit: int = 100) -> Page:
        """Records, newest first."""
        found = self._older(kind, cursor, limit + 1)
        return Page(found[:limit], found[limit - 1]["id"] if len(found) > limit else None)

    @abstractmethod
    def _older(self, kind: Kind, cursor: str | None, count: int) -> list[Document]: ...

    def scan(self, kind: Kind) -> Iterator[Document]:
        """Every record, newest first."""
        page = self.page(kind)
        yield from page.items
        while page.next:
            page = self.page(kind, page.next)
            yield from page.items

    @abstractmethod
    def put_blob(self, kind: Kind, id: str, name: str, data: Blob) -> None:
        """Add or replace a blob, all or nothing. Raises ``NotFoundError`` if the record is gone."""

    @abstractmethod
    def get_blob(self, kind: Kind, id: str, name: str) -> bytes | None: ...

    @abstractmethod
    async def append(self, id: str, revision: int, entry: bytes) -> None:
        """Add entry number ``revision``, counted from 0, to a session's log. Raises ``StaleError``.

        After any other error the entry may or may not be there.
        """

    @abstractmethod
    def log_length(self, id: str) -> int:
        """The next revision. Raises ``NotFoundError``."""

    @abstractmethod
    def read_log(self, id: str, start: int, count: int) -> list[bytes]:
        """Up to ``count`` entries from revision ``start`` on."""

    def log_pieces(self, id: str, start: int = 0, end: int | None = None) -> Iterator[list[bytes]]:
        """The log up to ``end``, or up to its length at this call, in lists of bounded size."""
        end = self.log_length(id) if end is None else end
        count = 4
        while start < end:
            entries = self.read_log(id, start, min(count, end - start))
            if not entries:
                raise missing("sessions", id)
            yield entries
            start += len(entries)
            count = max(1, min(4 * count, 1000, _LOG_PIECE_BYTES // max(map(len, entries))))

    def log(self, id: str) -> Iterator[bytes]:
        """A session's entries so far, while it may keep running."""
        for entries in self.log_pieces(id):
            yield from entries

    @abstractmethod
    def sync(self) -> None:
        """Make every entry appended so far survive a power cut."""

    @abstractmethod
    def used_bytes(self) -> int: ...

    def room(self) -> int:
        """Bytes that new sessions, uploads and jobs may still take. Running rigs may go beyond."""
        return self.budget - self.used_bytes()

    def check_room(self, size: int = 0) -> None:
        """Raises ``StorageFullError`` unless ``size`` more bytes fit."""
        if size >= (room := self.room()):
            used = self.used_bytes()
            limited_by_budget = room >= self.budget - used - 10**6
            raise StorageFullError(
                f"There is no room for this: {used / 1e6:,.1f} MB are stored, and "
                f"{max(room, 0) / 1e6:,.1f} MB are left for new work. Delete old sessions, datasets or "
                "jobs, or "
                + ("raise --storage-mb." if limited_by_budget else f"give the store more {self.medium}.")
            )

    @abstractmethod
    def close(self) -> None: ...


def missing(kind: Kind, id: str) -> NotFoundError:
    return NotFoundError(f"There is no {kind[:-1]} {id[:40]!r}. GET /v1/{kind} lists those there are.")


def check_format(found: int, where: str) -> None:
    if found > STORE_FORMAT:
        raise StoreError(
            f"{where} holds store format {found}; this release reads up to {STORE_FORMAT}. Upgrade it."
        )
