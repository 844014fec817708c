"""A motor with a flexible shaft, ticking at 1 kHz: find its resonance from one speed sensor.

    excite serve
    python examples/flexible_shaft.py [--unpaced]

The simulated motor runs in real time, as a real one would, unless ``--unpaced`` lets it wait for each reply.
"""

import sys

import excite
from excite_solvers.plants import SimulatedRig, published_plants

CONFIG = {
    "name": "motor with a flexible shaft",
    "dt": 0.001,
    "inputs": [{"name": "torque", "unit": "N m", "min": -1, "max": 1}],
    "outputs": [{"name": "speed", "unit": "rad/s"}],
    # A reply acts two ticks later, which gives the round trip nearly 3 ms.
    "delay": 2,
    "max_missed": 50,
    "planner": {"criterion": "response"},
    "stop": {"accuracy": 0.02, "max_samples": 20_000},
}

rig = SimulatedRig(published_plants()["flexible_shaft"])

with excite.Client() as client:
    session = client.create_session(CONFIG)
    status = session.run(rig.measure, rig.apply, paced="--unpaced" not in sys.argv)
    model = session.model()

resonance = min(model.poles, key=lambda pole: pole.damping)
print(f"{model.verdict} after {status.samples * model.dt:.2f} s of rig time, within {model.accuracy:.1%}")
print(f"ticks without a reply in time: {session.missed}")
print(f"resonance: {resonance.frequency_hz:.2f} Hz, damping {resonance.damping:.4f}")
