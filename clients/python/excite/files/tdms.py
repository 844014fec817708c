"""LabVIEW's TDMS, through npTDMS."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from nptdms import TdmsFile

from excite.files.arrays import as_floats
from excite.files.formats import TextOptions
from excite.files.table import MAX_VALUES, Column, Signal, Table, check_size
from excite_solvers.results import Finding


@contextmanager
def open_table(path: Path, options: TextOptions) -> Iterator[Table]:
    # Given an open file, the library looks for no index file beside it.
    with path.open("rb") as file, TdmsFile.open(file) as tdms:
        channels = [channel for group in tdms.groups() for channel in group.channels() if len(channel)]
        uses = Counter(channel.name for channel in channels)
        message = "The file ends in the middle of a write. What came before was read."
        cut = tdms.file_status.incomplete_final_segment
        yield Table(
            [_column(channel, uses[channel.name] > 1) for channel in channels],
            findings=[Finding(code="file_cut_short", message=message)] if cut else [],
        )


def _column(channel: Any, shared_name: bool) -> Column:
    full_name = f"{channel.group_name}/{channel.name}"
    kind = channel.dtype.kind
    return Column(
        (full_name if shared_name else channel.name).strip(),
        len(channel),
        cache(partial(_load, channel)),
        str(channel.properties.get("unit_string", "")),
        "time" if kind == "M" else "number" if kind in "biuf" else "text",
        (full_name, channel.name),
    )


def _load(channel: Any) -> Signal:
    check_size(len(channel), MAX_VALUES, "values")
    step = channel.properties.get("wf_increment")
    return Signal(as_floats(channel[:], channel.name), dt=float(f"{step:.15g}") if step else None)
