"""The two ways to a rig. Each hands over whole frames, and never blocks for long."""

from __future__ import annotations

import contextlib
import logging
import socket
from collections import deque
from typing import Any, Protocol

import serial

from excite.bridge.envelope import Unwrapper, wrap
from excite.bridge.frames import FrameFormat
from excite.transport import readable
from excite_solvers.errors import Error

POLL_S = 0.1

log = logging.getLogger("excite.bridge")


class PortError(Error):
    """The UDP port or serial device cannot be used."""

    code = "port_failed"


class Port(Protocol):
    name: str

    @property
    def ignored(self) -> int:
        """Datagrams of strangers, or bytes outside any sound frame."""

    def receive(self, wait: bool) -> bytes | None:
        """The next frame, if there is one. With ``wait``, allows it ``POLL_S`` to come."""

    def adopt_sender(self) -> None:
        """From now on, the sender of the last frame is the one rig."""

    def send(self, payload: bytes) -> None:
        """Answer the rig. An answer that cannot go out is a lost one, which the rig must ride out anyway."""

    def close(self) -> None: ...


class UdpPort:
    """Listens on ``host:port``. With ``rig``, only that host can become the rig."""

    def __init__(self, host: str, port: int, rig: str | None = None) -> None:
        try:
            family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
            self._hosts = {found[4][0] for found in socket.getaddrinfo(rig, None, family)} if rig else None
            self._socket = socket.socket(family, kind)
        except (OSError, UnicodeError) as error:
            raise PortError(f"Cannot resolve {' or '.join(filter(None, [host, rig]))}: {error}.") from None
        try:
            self._socket.bind(address)
        except OSError as error:
            self._socket.close()
            raise PortError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Give a free port on an address of "
                "this computer, the one that the rig sends to."
            ) from None
        self._socket.settimeout(POLL_S)
        self.port: int = self._socket.getsockname()[1]
        self.name = f"udp {host}:{self.port}"
        self.ignored = 0
        self._sender: Any = None
        self._rig: Any = None

    def receive(self, wait: bool) -> bytes | None:
        if not (wait or readable(self._socket, 0)):
            return None
        try:
            payload, sender = self._socket.recvfrom(65535)
        except (TimeoutError, ConnectionResetError):  # Windows reports an unheard answer here.
            return None
        if self._rig not in (None, sender) or (self._hosts and sender[0] not in self._hosts):
            if not self.ignored:
                log.warning("Ignoring %s:%d, which is not this bridge's rig.", *sender[:2])
            self.ignored += 1
            return None
        self._sender = sender
        return payload

    def adopt_sender(self) -> None:
        self._rig = self._sender
        log.info("The rig is %s:%d.", *self._rig[:2])

    def send(self, payload: bytes) -> None:
        try:  # noqa: SIM105 (suppress would cost every step a microsecond or two)
            self._socket.sendto(payload, self._rig)
        except OSError:
            pass

    def close(self) -> None:
        self._socket.close()


class SerialPort:
    """8 data bits, no parity, 1 stop bit, no flow control."""

    def __init__(self, device: str, frames: FrameFormat, baud: int = 115200) -> None:
        try:
            self._line = serial.Serial(device, baud, timeout=POLL_S, write_timeout=POLL_S, exclusive=True)
        except (serial.SerialException, ValueError) as error:
            raise PortError(f"Cannot open {device}: {error}") from None
        self.name = f"serial {device} at {baud} baud"
        self._description = frames.description
        self._unwrapper = Unwrapper(frames.request_sizes)
        self._waiting: deque[bytes] = deque()

    @property
    def ignored(self) -> int:
        return self._unwrapper.skipped

    def receive(self, wait: bool) -> bytes | None:
        if not self._waiting:
            try:
                received = self._line.read(self._line.in_waiting or int(wait))
            except OSError as error:
                raise PortError(f"Lost {self.name}: {error}") from None
            clean = not self.ignored
            self._waiting.extend(self._unwrapper.feed(received))
            if clean and self.ignored:
                log.warning(
                    "Skipping bytes that are no frame. If none gets through, check the baud rate, "
                    "the envelope, and that a frame has %s.",
                    self._description,
                )
        return self._waiting.popleft() if self._waiting else None

    def adopt_sender(self) -> None:
        log.info("The rig has spoken.")

    def send(self, payload: bytes) -> None:
        with contextlib.suppress(OSError):
            self._line.write(wrap(payload))

    def close(self) -> None:
        self._line.close()
