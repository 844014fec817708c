"""A levitated ball, which falls without its controller. Excite adds a dither to that controller's command.

    excite serve
    python examples/unstable_rig.py

The result is the open-loop model, unstable pole included. On a real rig, leave out ``paced=False``.
"""

import control
import numpy as np

import excite

DT = 0.005
CONFIG = {
    "name": "levitated ball",
    "dt": DT,
    "mode": "dither",
    "inputs": [{"name": "current", "unit": "A", "min": -0.05, "max": 0.05}],  # These bound the dither alone.
    "outputs": [{"name": "height", "unit": "mm", "min": -2, "max": 2}],
    "stop": {"accuracy": 0.03, "max_samples": 10_000},
}


class Ball:
    """``height'' = 900 height + 20000 current``, with poles at +-30 rad/s, under a PD controller."""

    def __init__(self):
        self.plant = control.ss([[0, 1], [900, 0]], [[0], [20_000]], [[1, 0]], 0).sample(DT)
        self.rng = np.random.default_rng(0)
        self.x, self.current = np.zeros(2), np.zeros(1)
        self.height = self.before = 0.0

    def measure(self):
        self.before, self.height = self.height, self.x[0] + self.rng.normal(0, 0.002)
        return [self.height]

    def apply(self, dither):
        self.current = dither - 0.15 * self.height - 0.004 * (self.height - self.before) / DT
        self.x = self.plant.A @ self.x + self.plant.B @ self.current


ball = Ball()

with excite.Client() as client:
    session = client.create_session(CONFIG)
    # Excite must know the total input: the controller's command plus the dither.
    status = session.run(ball.measure, ball.apply, applied=lambda: ball.current, paced=False)
    model = session.model()

print(f"{status.state}, {model.verdict}, after {status.samples} samples")
print(f"unstable pole: {np.log(abs(max(model.poles, key=abs))) / DT:.2f} rad/s")
