"""Small simulated rigs with a known truth, for the service's and the SDK's tests."""

import numpy as np

from excite_solvers.plants import Plant, SimulatedRig

LAG = Plant("lag", 0.01, np.array([[0.9]]), np.array([[0.1]]), np.eye(1), process_noise=0.002)


def lag_config(max_step=None, **settings):
    """A whole-state session for ``LAG`` that runs until it is stopped."""
    inputs = [{"name": "u0", "min": -1, "max": 1, "max_step": max_step}]
    return LAG.config(**{"model": {"kind": "state"}, "stop": {}, "inputs": inputs} | settings)


class RecordingRig(SimulatedRig):
    """Remembers what it measured and what it was given."""

    def __init__(self, plant=LAG, seed=0):
        super().__init__(plant, seed)
        self.ys, self.us = [], []

    def measure(self):
        self.ys.append(super().measure())
        return self.ys[-1]

    def apply(self, u):
        self.us.append(np.array(u))
        super().apply(u)

    def drive(self, session, ticks):
        for _ in range(ticks):
            self.apply(session.step(self.measure()))
        return self


class BlockRig:
    """A rig with a queue of inputs, as ``run_blocks`` drives it. It plays the rows when they are measured."""

    def __init__(self, plant=LAG, seed=0):
        self.rig, self.queue = RecordingRig(plant, seed), {}

    def apply(self, u, start):
        assert start >= len(self.rig.us), "rows for ticks that have been played"
        self.queue.update(enumerate(u, start))

    def measure(self, ticks):
        for _ in range(ticks):
            self.rig.measure()
            self.rig.apply(self.queue[len(self.rig.us)])
        return np.array(self.rig.ys[-ticks:])

    @property
    def inputs(self):
        return np.array([self.queue[tick] for tick in sorted(self.queue)])


def largest_step(inputs):
    """The largest change from one tick to the next, starting from a rest of 0."""
    return np.abs(np.diff(np.array(inputs), axis=0, prepend=0)).max()
