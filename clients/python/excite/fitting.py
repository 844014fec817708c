"""A batch method in this process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from excite.records import as_record
from excite_solvers.registry import find_method


def fit(
    u: Any,
    y: Any = None,
    dt: float | None = None,
    method: str = "auto",
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    **params: Any,
) -> Any:
    """Run a batch method, and return its ``Result``.

    Parameters
    ----------
    u, y
        Time-first arrays, (samples, channels), or lists of them for separate runs. Row ``k`` holds the ``y``
        measured at tick ``k`` and the ``u`` that acted from then to the next; NaN is a missing value.
        ``u`` is None for a method that takes no inputs. It may also be a whole ``Record``, as from
        ``read_record``, with no ``y``.
    dt
        Seconds between rows; 1 by default.
    method, params
        A method's name, and its parameters as keywords. ``excite fit --methods`` lists them.
    """
    record = as_record(u, y, dt, input_names, output_names)
    return find_method(str(method)).run(record, params)
