"""Frames on a serial line, which neither marks where one starts nor notices damage.

Each travels as ``EB 90``, its length (uint16), the frame, and its CRC-32, little-endian in any frame format.
"""

from __future__ import annotations

import zlib
from collections.abc import Collection

SYNC = b"\xeb\x90"
HEAD, TAIL = 4, 4


def wrap(payload: bytes) -> bytes:
    return SYNC + len(payload).to_bytes(2, "little") + payload + zlib.crc32(payload).to_bytes(4, "little")


class Unwrapper:
    """Finds frames of the given sizes in a byte stream. Damage costs only the frames that it touches."""

    def __init__(self, sizes: Collection[int]) -> None:
        self._sizes = sizes
        self._buffer = bytearray()
        self.skipped = 0  # Bytes that belonged to no sound frame.

    def feed(self, received: bytes) -> list[bytes]:
        """The frames that these bytes complete."""
        buffer = self._buffer
        buffer += received
        payloads = []
        at = used = 0
        while (start := buffer.find(SYNC, at)) >= 0:
            size = int.from_bytes(buffer[start + 2 : start + HEAD], "little")
            end = start + HEAD + size + TAIL
            if start + HEAD > len(buffer) or (size in self._sizes and end > len(buffer)):
                break
            if size in self._sizes and buffer[start:end] == wrap(
                payload := bytes(buffer[start + HEAD : end - TAIL])
            ):
                payloads.append(payload)
                used += end - start
                at = end
            else:
                at = start + 1  # A sound frame may begin inside a broken one.
        else:
            start = max(at, len(buffer) - buffer.endswith(SYNC[:1]))
        self.skipped += start - used
        del buffer[:start]
        return payloads
