"""What is asked of a record."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from excite_solvers.schema import Floats


@dataclass(frozen=True)
class Question:
    """The kind of model wanted, and what is known of it. None leaves a choice to the data."""

    kind: Literal["io", "state"] = "io"
    known_A: Floats | None = None  # In the user's units, NaN where unknown. Only for "state".
    known_B: Floats | None = None
    band_hz: tuple[float, float] | None = None
    forgetting: float = 1.0  # By tick.
    order: int | None = None
    delay: tuple[int, ...] | None = None
    feedthrough: bool | None = False
    effort: float = 1.0  # The share of the usual work that the search for a structure may take.
    noise_model: bool | None = None  # False fits the simulation error (io) or plain least squares (state).
