"""The shared store. A record is a hash, a blob is a list of chunks, and a log is a stream."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import orjson
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from excite.errors import StorageFullError, UnavailableError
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
from excite_service.store.redis_appender import TIMEOUT, Appender
from excite_solvers.errors import Error

DEFAULT_BUDGET = 2 * 10**9
# The share of Redis's own maxmemory that anything but a running rig may fill.
_MAXMEMORY_SHARE = 0.75
# Redis syncs every write before it serves anyone else, so a step waits for at most one chunk.
_CHUNK_BYTES = 2**17
# Chunks expire unless a record takes them over, so a writer that dies leaves nothing behind.
_UNATTACHED_SECONDS = 3600

REQUIRED_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}


class RedisStore(Store):
    shared = True
    medium = "maxmemory"

    def __init__(self, url: str, budget: int | None = None) -> None:
        self.budget = budget or DEFAULT_BUDGET
        try:
            # A retry could repeat a write that did arrive.
            self._redis: Any = redis.Redis.from_url(
                url, retry=Retry(NoBackoff(), 0), socket_timeout=TIMEOUT, protocol=2, max_connections=10_000
            )
        except ValueError:
            raise StoreError("Give --redis in the form redis://[:PASSWORD@]HOST:PORT/0.") from None
        self._appender = Appender(url)
        with _translating():
            self._check_settings()
            self._redis.set("excite:format", STORE_FORMAT, nx=True)
            check_format(int(self._redis.get("excite:format") or 0), "This Redis")

    def _check_settings(self) -> None:
        for name, wanted in REQUIRED_SETTINGS.items():
            try:
                found = self._redis.config_get(name).get(name)
            except redis.ResponseError:
                raise StoreError(f"Excite must check Redis's {name}. Allow its user CONFIG GET.") from None
            if found != wanted:
                raise StoreError(
                    f"Redis has '{name} {found}', so it could lose samples that were answered. "
                    f"Set '{name} {wanted}'."
                )

    def _insert(self, kind: Kind, document: Document, blobs: Mapping[str, Blob]) -> None:
        id = document["id"]
        with _translating():
            keys = {f"blob:{name}": self._upload(data) for name, data in blobs.items()}
            with self._redis.pipeline() as pipe:
                pipe.hset(_record(kind, id), mapping={"document": orjson.dumps(document), **keys})
                pipe.zadd(_index(kind), {id: 0})
                for key in keys.values():
                    pipe.persist(key)
                if kind == "sessions":  # An empty stream: an append never creates one.
                    pipe.xadd(_log(id), {"e": b""}, id="0-1", maxlen=0, approximate=False)
                pipe.execute()

    def get(self, kind: Kind, id: str) -> Document:
        with _translating():
            return _read_record(self._redis, kind, id)

    def _atomically(self, kind: Kind, id: str, act: Callable[[Any], Any]) -> Any:
        """Run ``act(pipeline)`` again until nobody else has changed the record meanwhile."""
        with _translating():
            return self._redis.transaction(act, _record(kind, id), value_from_callable=True)

    def update(self, kind: Kind, id: str, change: Callable[[Document], Document | None]) -> Document:
        def act(pipe: Any) -> Document:
            changed = change(_read_record(pipe, kind, id))
            if changed is None:
                return _read_record(pipe, kind, id)
            pipe.multi()
            pipe.hset(_record(kind, id), "document", stored := orjson.dumps(changed))
            return orjson.loads(stored)

        return self._atomically(kind, id, act)

    def delete(self, kind: Kind, id: str) -> None:
        def act(pipe: Any) -> None:
            _read_record(pipe, kind, id)
            blobs = [key for field, key in pipe.hgetall(_record(kind, id)).items() if field != b"document"]
            pipe.multi()
            pipe.unlink(_record(kind, id), *blobs, *([_log(id)] if kind == "sessions" else []))
            pipe.zrem(_index(kind), id)

        self._atomically(kind, id, act)

    def _older(self, kind: Kind, cursor: str | None, count: int) -> list[Document]:
        found: list[Document] = []
        with _translating(), self._redis.pipeline(transaction=False) as pipe:
            while len(found) < count:  # More than once only if records are deleted meanwhile.
                wanted = count - len(found)
                ids = self._redis.zrevrangebylex(_index(kind), f"({cursor or '~'}", "-", 0, wanted)
                for id in ids:
                    cursor = id.decode()
                    pipe.hget(_record(kind, cursor), "document")
                found += [orjson.loads(document) for document in pipe.execute() if document]
                if len(ids) < wanted:
                    break
        return found

    def _upload(self, data: Blob) -> str:
        key, view = f"excite:blob:{secrets.token_hex(12)}", memoryview(data).cast("B")
        with self._redis.pipeline() as pipe:
            for start in range(0, len(view) or 1, _CHUNK_BYTES):
                pipe.rpush(key, view[start : start + _CHUNK_BYTES]).expire(key, _UNATTACHED_SECONDS).execute()
        return key

    def put_blob(self, kind: Kind, id: str, name: str, data: Blob) -> None:
        def act(pipe: Any) -> None:
            if not pipe.exists(_record(kind, id)):
                pipe.unlink(key)
                raise missing(kind, id)
            replaced = pipe.hget(_record(kind, id), f"blob:{name}")
            pipe.multi()
            pipe.hset(_record(kind, id), f"blob:{name}", key).persist(key)
            if replaced and replaced.decode() != key:
                pipe.unlink(replaced)

        with _translating():
            key = self._upload(data)
        self._atomically(kind, id, act)

    def get_blob(self, kind: Kind, id: str, name: str) -> bytes | None:
        with _translating():
            key = self._redis.hget(_record(kind, id), f"blob:{name}")
            while key:
                chunks = [self._redis.lindex(key, part) for part in range(self._redis.llen(key))]
                read, key = key, self._redis.hget(_record(kind, id), f"blob:{name}")
                if key == read:  # Otherwise it was replaced while we read.
                    return b"".join(chunks)
        return None

    async def append(self, id: str, revision: int, entry: bytes) -> None:
        try:
            added = await self._appender.call("XADD", _log(id), "NOMKSTREAM", f"{revision + 1}-0", "e", entry)
        except (redis.RedisError, OSError) as error:
            raise _translated(error) from error
        if added is None:
            raise missing("sessions", id)

    def log_length(self, id: str) -> int:
        with _translating():
            length = self._redis.xlen(_log(id))
            if not length and not self._redis.exists(_log(id)):
                raise missing("sessions", id)
        return length

    def read_log(self, id: str, start: int, count: int) -> list[bytes]:
        with _translating():
            return [fields[b"e"] for _, fields in self._redis.xrange(_log(id), f"{start + 1}-0", "+", count)]

    def sync(self) -> None:
        """Nothing to do: Redis has synced each entry before it answered."""

    def _memory(self) -> dict[str, int]:
        with _translating():
            return self._redis.info("memory")

    def used_bytes(self) -> int:
        return self._memory()["used_memory"]

    def room(self) -> int:
        memory = self._memory()
        ceiling = int(_MAXMEMORY_SHARE * memory["maxmemory"]) or self.budget
        return min(self.budget, ceiling) - memory["used_memory"]

    def close(self) -> None:
        self._redis.close()


def _record(kind: Kind, id: str) -> str:
    return f"excite:{kind}:{id}"


def _index(kind: Kind) -> str:
    return f"excite:index:{kind}"


def _log(id: str) -> str:
    return f"excite:log:{id}"


def _read_record(connection: Any, kind: Kind, id: str) -> Document:
    document = connection.hget(_record(kind, id), "document")
    if document is None:
        raise missing(kind, id)
    return orjson.loads(document)


@contextlib.contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise _translated(error) from error


def _translated(error: Exception) -> Error:
    if "equal or smaller than the target stream top item" in str(error):
        return StaleError("Another replica is writing to this session. Send the message again.")
    if "maxmemory" in str(error):
        return StorageFullError(
            "Redis is full. Delete old sessions, datasets or jobs, or raise its maxmemory."
        )
    cause = str(error).rstrip(".") or "no answer"
    return UnavailableError(f"Redis cannot be used just now ({cause}). Send this again when it is back.")
