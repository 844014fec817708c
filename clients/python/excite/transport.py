"""HTTP for the SDK, on the standard library: kept-alive connections, JSON, and errors as exceptions."""

from __future__ import annotations

import contextlib
import http.client
import os
import select
from collections.abc import Iterator, Mapping
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit

import numpy as np
import orjson

from excite.errors import UnavailableError
from excite_solvers.errors import Error, InvalidInputError

DEFAULT_URL = "http://127.0.0.1:8750"


def _plain(value: Any) -> Any:
    """What orjson does not write by itself: strided or unusual arrays, series, ranges."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError
    return array.tolist()


def to_json(document: Any) -> bytes:
    """JSON from plain data and NumPy arrays, with null for NaN."""
    try:
        return orjson.dumps(document, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        raise InvalidInputError(f"This cannot be sent as JSON: {error}.") from None


def resource(kind: str, id: str) -> str:
    """The path of one session, dataset or job."""
    return f"/v1/{kind}/{quote(id, safe='')}"


def refusal(status: int, body: bytes) -> Error:
    """The error in a response, which may have come from a proxy rather than from Excite."""
    with contextlib.suppress(ValueError):
        problem = orjson.loads(body)
        if isinstance(problem, dict) and "code" in problem:
            return Error.from_problem(problem)
    kind = UnavailableError if status in (502, 503, 504) else Error
    return kind(f"The server answered with HTTP status {status}. Check that the address is Excite's.")


class Transport:
    """Safe to share between threads. It follows no redirect or proxy: the token goes to ``url`` alone."""

    def __init__(self, url: str | None = None, token: str | None = None, timeout: float = 60.0) -> None:
        self.url = (url or os.environ.get("EXCITE_URL") or DEFAULT_URL).rstrip("/")
        self.timeout = timeout
        token = (os.environ.get("EXCITE_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInputError("A token is one line of ASCII text.")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self.address = urlsplit(self.url)
            if self.address.scheme not in ("http", "https") or not self.address.hostname:
                raise ValueError
            self.port = self.address.port or (443 if self.address.scheme == "https" else 80)
        except ValueError:
            raise InvalidInputError(f"Give the server's address in the form {DEFAULT_URL}.") from None
        self._idle: list[http.client.HTTPConnection] = []

    def request(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        body: bytes | IO[bytes] | None = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """The parsed JSON of the answer; None if it is empty. A parameter that is None is left out."""
        if json is not None:
            body, headers = to_json(json), {"Content-Type": "application/json", **(headers or {})}
        with self._exchange(method, path, body, params, headers, timeout) as response:
            answer = response.read()
        try:
            return orjson.loads(answer) if answer else None
        except ValueError:
            raise refusal(response.status, b"") from None

    def download(self, path: str, params: Mapping[str, Any] | None = None) -> Iterator[bytes]:
        """The body of a GET, piece by piece."""
        with self._exchange("GET", path, None, params, None) as response:
            while piece := response.read(2**18):
                yield piece

    def items(self, path: str, params: Mapping[str, Any] | None = None) -> Iterator[dict[str, Any]]:
        """The items of every page of a list."""
        cursor = None
        while True:
            page = self.request("GET", path, params={**(params or {}), "cursor": cursor})
            yield from page["items"]
            if (cursor := page["next"]) is None:
                return

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def unreachable(self, cause: Exception) -> UnavailableError:
        return UnavailableError(f"No answer from {self.url} ({cause}). Is `excite serve` running there?")

    @contextlib.contextmanager
    def _exchange(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | None,
        params: Mapping[str, Any] | None,
        headers: Mapping[str, str] | None,
        timeout: float | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        query = urlencode({key: value for key, value in (params or {}).items() if value is not None}, True)
        target = self.address.path + path + (f"?{query}" if query else "")
        connection = self._connection(timeout or self.timeout)
        try:
            try:
                connection.request(method, target, body, {**self.headers, **(headers or {})})
            except (BrokenPipeError, ConnectionResetError):
                if connection.sock is None:  # Otherwise the server may have refused early, and said why.
                    raise
            response = connection.getresponse()
            if response.status >= 300:
                raise refusal(response.status, response.read())
            yield response
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | http.client.HTTPException):
                raise self.unreachable(error) from error
            raise
        self._idle.append(connection)

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        try:
            connection = self._idle.pop()
        except IndexError:
            secure = self.address.scheme == "https"
            kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
            return kind(self.address.hostname or "", self.port, timeout=timeout, blocksize=2**18)
        connection.timeout = timeout
        if connection.sock:
            connection.sock.settimeout(timeout)
        if connection.sock and readable(connection.sock, 0):
            connection.close()  # The server hung up meanwhile. The next request reopens it.
        return connection


def readable(sock: Any, seconds: float) -> bool:
    """Wait for data. ``select`` is the more exact, but only ``poll`` takes any descriptor."""
    try:
        return bool(select.select([sock], [], [], seconds)[0])
    except ValueError:
        poller = select.poll()
        poller.register(sock, select.POLLIN)
        return bool(poller.poll(seconds * 1000))
