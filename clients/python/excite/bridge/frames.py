"""The packed frames that a rig and the bridge exchange."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from math import copysign, hypot, nan
from typing import Literal, NamedTuple

import numpy as np

from excite_solvers.config import Output, SessionConfig
from excite_solvers.schema import LARGEST_VALUE

STATE_CODES = {"running": 0, "stopping": 1, "finished": 2, "aborted": 3}


class CorruptFrameError(ValueError):
    """Bytes that are no frame of this rig."""


class Frame(NamedTuple):
    seq: int
    y: list[float]  # NaN where missing
    applied: list[float] | None


class FrameFormat:
    """``uint32 seq, y, [applied]`` from the rig, and ``uint32 seq, uint32 state, u`` back."""

    def __init__(
        self,
        config: SessionConfig,
        values: Literal["float64", "float32"] = "float64",
        byte_order: Literal["little", "big"] = "little",
    ) -> None:
        order = {"little": "<", "big": ">"}[byte_order]
        value = {"float64": "d", "float32": "f"}[values]
        self._outputs, inputs = config.outputs, len(config.inputs)
        layouts = (struct.Struct(f"{order}I{len(self._outputs) + extra}{value}") for extra in (0, inputs))
        self._requests = {layout.size: layout for layout in layouts}
        self._answer = struct.Struct(f"{order}II{inputs}{value}")
        self._lows = [_inward(channel.min, channel.max, values) for channel in config.inputs]
        self._highs = [_inward(channel.max, channel.min, values) for channel in config.inputs]
        self.request_sizes = tuple(self._requests)
        self.answer_size = self._answer.size
        self.description = (
            f"{self.request_sizes[0]} bytes, or {self.request_sizes[1]} with applied "
            f"({byte_order}-endian {values})"
        )

    def unpack(self, payload: bytes) -> Frame:
        layout = self._requests.get(len(payload))
        if layout is None:
            raise CorruptFrameError(f"it has {len(payload)} bytes, and a frame has {self.description}")
        seq, *values = layout.unpack(payload)
        y, applied = values[: len(self._outputs)], values[len(self._outputs) :]
        if not hypot(*values) <= LARGEST_VALUE:
            if not all(abs(value) <= LARGEST_VALUE for value in applied):
                raise CorruptFrameError("an applied value is not a finite number")
            y = list(map(_storable, y, self._outputs))
        return Frame(seq, y, applied or None)

    def pack(self, seq: int, state: str, u: Sequence[float]) -> bytes:
        return self._answer.pack(seq, STATE_CODES[state], *map(min, map(max, u, self._lows), self._highs))


def _storable(value: float, output: Output) -> float:
    """An overflow toward a limit must still trip it. Any other is a missing value."""
    if not abs(value) > LARGEST_VALUE:
        return value
    return nan if (output.max if value > 0 else output.min) is None else copysign(LARGEST_VALUE, value)


def _inward(limit: float, other: float, values: str) -> float:
    """The nearest value of this type that is not beyond ``limit``: as a float32, 0.1 is above 0.1."""
    kind = np.dtype(values).type
    largest = float(np.finfo(kind).max)
    rounded = kind(min(max(limit, -largest), largest))
    if (float(rounded) - limit) * (other - limit) < 0:
        rounded = np.nextafter(rounded, kind(copysign(np.inf, other - limit)))
    return float(rounded)
