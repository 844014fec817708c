"""ASAM MDF, versions 2 to 4, through asammdf. Each channel group has its own clock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from asammdf import MDF

from excite.files.arrays import as_floats
from excite.files.formats import TextOptions
from excite.files.table import MAX_UNPACKED_BYTES, MAX_VALUES, Column, Signal, Table, check_size

# Data types from here on hold text or bytes, in version 4.
_FIRST_TEXT_TYPE = 6


@contextmanager
def open_table(path: Path, options: TextOptions) -> Iterator[Table]:
    mdf: Any
    with path.open("rb") as file, MDF(file, process_bus_logging=False) as mdf:  # type: ignore[call-arg]
        places = [
            (number, index, channel)
            for number, group in enumerate(mdf.groups)
            for index, channel in enumerate(group.channels)
            if index != mdf.masters_db.get(number) and group.channel_group.cycles_nr
        ]
        uses = Counter(channel.name for *_, channel in places)
        yield Table(
            [
                Column(
                    f"{number}/{channel.name}" if uses[channel.name] > 1 else channel.name,
                    mdf.groups[number].channel_group.cycles_nr,
                    cache(partial(_load, mdf, number, index)),
                    getattr(channel, "unit", "") or getattr(channel.conversion, "unit", ""),
                    "text" if mdf.version >= "4" and channel.data_type >= _FIRST_TEXT_TYPE else "number",
                    (channel.name,),
                )
                for number, index, channel in places
            ]
        )


def _load(mdf: Any, number: int, index: int) -> Signal:
    group = mdf.groups[number].channel_group
    check_size(group.cycles_nr, MAX_VALUES, "values")
    check_size(group.cycles_nr * group.samples_byte_nr, 4 * MAX_UNPACKED_BYTES, "bytes unpacked")
    signal = mdf.get(group=number, index=index, raw=True, ignore_invalidation_bits=True)
    samples = signal.samples
    if signal.conversion is not None:  # A state shown as text, such as a gear, keeps its number.
        samples = signal.conversion.convert(samples, ignore_value2text_conversions=True)
    values = as_floats(samples, signal.name)
    if signal.invalidation_bits is not None:
        values[np.asarray(signal.invalidation_bits, bool)] = np.nan
    timed = number in mdf.masters_db
    return Signal(values, stamps=np.asarray(signal.timestamps, np.float64) if timed else None)
