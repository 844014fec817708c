"""A session's WebSocket. It never blocks past a deadline, and it reconnects and resends by itself."""

from __future__ import annotations

import contextlib
import socket
import ssl
import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import Any

import orjson
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import WebSocketURI

from excite.errors import UnavailableError
from excite.transport import Transport, readable, refusal
from excite_solvers.errors import Error

_RETRY_SECONDS = 0.05
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class _Connection:
    """One open socket, without blocking. Its methods raise ``OSError`` once it is broken."""

    def __init__(self, transport: Transport, path: str) -> None:
        host, secure = transport.address.hostname or "", transport.address.scheme == "https"
        address = WebSocketURI(secure, host, transport.port, transport.address.path + path, "")
        self._protocol = ClientProtocol(address, max_size=None)
        self._unsent = b""
        self._fragments: list[bytes] = []
        self.socket = socket.create_connection((host, transport.port), min(transport.timeout, 5.0))
        try:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.socket.settimeout(transport.timeout)
            if secure:
                self.socket = ssl.create_default_context().wrap_socket(self.socket, server_hostname=host)
            self._shake_hands(transport.headers)
            self.socket.setblocking(False)
        except BaseException:
            self.socket.close()
            raise

    def _shake_hands(self, headers: dict[str, str]) -> None:
        request = self._protocol.connect()
        request.headers.update(headers)
        self._protocol.send_request(request)
        self.socket.sendall(b"".join(self._protocol.data_to_send()))
        responses: list[Any] = []
        while not responses and not self._protocol.handshake_exc:
            self._read()
            responses = self._protocol.events_received()
        if not responses:
            raise ConnectionError("it does not speak HTTP")
        if self._protocol.handshake_exc:
            raise refusal(responses[0].status_code, bytes(responses[0].body or b""))

    def _read(self) -> None:
        if not (data := self.socket.recv(2**16)):
            raise ConnectionError("the connection was closed")
        self._protocol.receive_data(data)

    def send(self, text: bytes) -> None:
        if self._protocol.state is not State.OPEN:
            raise ConnectionError("the connection was closed")
        self._protocol.send_text(text)
        self._flush()

    def _flush(self) -> None:
        self._unsent += b"".join(self._protocol.data_to_send())
        try:
            while self._unsent:
                self._unsent = self._unsent[self.socket.send(self._unsent) :]
        except _WOULD_BLOCK:
            pass

    def receive(self, seconds: float) -> list[bytes]:
        """The messages that have arrived, after waiting up to ``seconds`` for any data."""
        if self._unsent:
            self._flush()
            seconds = min(seconds, 1e-3)
        if not readable(self.socket, seconds):
            return []
        try:
            self._read()
        except _WOULD_BLOCK:
            return []
        messages = []
        for frame in self._protocol.events_received():
            assert isinstance(frame, Frame)
            if frame.opcode in (Opcode.TEXT, Opcode.CONT):
                self._fragments.append(bytes(frame.data))
                if frame.fin:
                    messages.append(b"".join(self._fragments))
                    self._fragments.clear()
            else:
                self._flush()  # The answer to a ping or a close.
        return messages

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._protocol.state is State.OPEN:
                self._protocol.send_close(1000)
                self._flush()
        self.socket.close()


class Stream:
    """Several messages may be on their way. Only the last is ever sent again, as the protocol allows."""

    def __init__(self, transport: Transport, path: str) -> None:
        self._transport, self._path = transport, path
        self._connection: _Connection | None = None
        self._opening: Future[_Connection] | None = None
        self._posted = 0
        self._last = b""
        self._unanswered: deque[int] = deque()
        self._answers: deque[tuple[int, dict[str, Any]]] = deque()
        self._retry_at = 0.0
        self.trouble: Error = transport.unreachable(TimeoutError("timed out"))

    def open(self) -> None:
        if self._connection is None and self._opening is None:
            self._connection = self._connect()

    def post(self, message: bytes) -> int:
        """Send a message if the socket is open, and return the ticket for its answer."""
        self._posted, self._last = self._posted + 1, message
        if self._connection or self._reconnected(0.0):
            self._send_last()
        return self._posted

    def collect(self, ticket: int, deadline: float) -> dict[str, Any] | None:
        """The answer, or None if it is not here by ``deadline``. Earlier answers are discarded."""
        waiting = True
        while True:
            while self._answers and self._answers[0][0] <= ticket:
                answered, answer = self._answers.popleft()
                if "error" in answer and answer["error"]["status"] == UnavailableError.status:
                    self._fail(Error.from_problem(answer["error"]))
                elif answered == ticket:
                    if "error" in answer:
                        raise Error.from_problem(answer["error"])
                    return answer
            on_its_way = bool(self._unanswered) and self._unanswered[0] <= ticket <= self._unanswered[-1]
            if not waiting or not (on_its_way or ticket == self._posted):
                return None
            seconds = max(0.0, deadline - time.perf_counter())
            waiting = seconds > 0
            self._receive(seconds) if on_its_way else self._resend(seconds)

    def _receive(self, seconds: float) -> None:
        assert self._connection
        try:
            for message in self._connection.receive(seconds):
                self._answers.append((self._unanswered.popleft(), orjson.loads(message)))
        except OSError as error:
            self._lose(error)

    def _resend(self, seconds: float) -> None:
        if (pause := self._retry_at - time.perf_counter()) > 0:
            time.sleep(min(pause, seconds))
        elif self._connection or self._reconnected(seconds):
            self._send_last()

    def _send_last(self) -> None:
        assert self._connection
        try:
            self._connection.send(self._last)
            self._unanswered.append(self._posted)
        except OSError as error:
            self._lose(error)

    def _connect(self) -> _Connection:
        try:
            return _Connection(self._transport, self._path)
        except OSError as error:
            raise self._transport.unreachable(error) from error

    def _reconnected(self, seconds: float) -> bool:
        """Connecting can block for long, so it happens on a thread, and we wait only as long as we may."""
        if self._opening is None:
            if time.perf_counter() < self._retry_at:
                return False
            self._opening = Future()
            threading.Thread(target=self._connect_into, args=[self._opening], daemon=True).start()
        try:
            error = self._opening.exception(seconds)
        except TimeoutError:
            return False
        opening, self._opening = self._opening, None
        if isinstance(error, UnavailableError):
            self._fail(error)
            return False
        self._connection = opening.result()
        return True

    def _connect_into(self, opening: Future[_Connection]) -> None:
        try:
            opening.set_result(self._connect())
        except Exception as error:
            opening.set_exception(error)

    def _fail(self, trouble: Error) -> None:
        self.trouble, self._retry_at = trouble, time.perf_counter() + _RETRY_SECONDS

    def _lose(self, cause: OSError) -> None:
        self.close()
        self.trouble = self._transport.unreachable(cause)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        opening, self._opening = self._opening, None
        self._unanswered.clear()
        if connection:
            connection.close()
        if opening:
            opening.add_done_callback(lambda opened: None if opened.exception() else opened.result().close())
