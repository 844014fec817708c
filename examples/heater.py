"""A heater around its operating point, in its own units, kept below a temperature limit.

    excite serve
    python examples/heater.py

The simulation skips the waiting. On a real heater, leave out ``paced=False``.
"""

import numpy as np

import excite
from excite_solvers.plants import SimulatedRig, published_plants

CONFIG = {
    "name": "heater",
    "dt": 1.0,
    # The run excites around center, and ends at rest.
    "inputs": [
        {"name": "power", "unit": "%", "min": 0, "max": 100, "center": 40, "rest": 40, "max_step": 25}
    ],
    "outputs": [{"name": "temperature", "unit": "°C", "min": 40, "max": 62}],
    "stop": {"accuracy": 0.03, "max_samples": 10_000},
}

# At 40 % it has settled at 52 °C, and each further percent adds 0.8 °C in the end.
lags = SimulatedRig(published_plants()["heater"])


def measure():
    return np.round(52 + 20 * lags.measure(), 1)  # The sensor resolves 0.1 °C.


def apply(power):
    lags.apply(0.8 * (power - 40) / 20)


with excite.Client() as client:
    session = client.create_session(CONFIG)
    status = session.run(measure, apply, paced=False)
    model, log = session.model(), session.samples()

slowest = max(model.poles, key=abs)
print(f"{status.state}, {model.verdict}, after {status.samples / 60:.0f} minutes of rig time")
print(f"temperature stayed between {log.y.min():.1f} and {log.y.max():.1f} °C")
print(f"gain: {model.gain[0, 0]:.3f} °C per %")
print(f"slowest time constant: {1 / (2 * np.pi * slowest.frequency_hz):.1f} s")
