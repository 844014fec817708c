"""A session's input limits as arrays, and the ramp to rest that server and clients share."""

from __future__ import annotations

import numpy as np

from excite_solvers.config import SessionConfig
from excite_solvers.schema import Floats


class InputLimits:
    """One entry per input. A limit that was not given is infinite."""

    def __init__(self, config: SessionConfig) -> None:
        self.low = np.array([channel.min for channel in config.inputs])
        self.high = np.array([channel.max for channel in config.inputs])
        self.rest = np.array([channel.rest for channel in config.inputs])
        self.center = np.array([channel.center for channel in config.inputs])
        self.max_step = np.array([channel.max_step or np.inf for channel in config.inputs])
        self.max_norm = config.planner.max_norm or np.inf

    def toward_rest(self, u: Floats) -> Floats:
        """The input that follows ``u`` on the fastest ramp that the limits allow. It ends exactly at rest."""
        u = np.clip(u, self.low, self.high)
        way = self.rest - u
        share = np.minimum(1.0, self.max_step / np.maximum(np.abs(way), 1e-200))
        if np.isfinite(self.max_norm):
            share[:] = share.min()  # Only a straight line is sure to stay inside the ball.
        return np.where(share >= 1 - 1e-12, self.rest, u + share * way)
