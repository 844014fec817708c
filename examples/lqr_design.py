"""From a session to a controller: identify an aircraft, design an LQR in python-control, and try it.

    excite serve
    python examples/lqr_design.py

On a real rig, leave out ``paced=False``.
"""

import control
import numpy as np

import excite
from excite_solvers.plants import SimulatedRig, published_plants

aircraft = published_plants()["l1011_aircraft"]
rig = SimulatedRig(aircraft)

with excite.Client() as client:
    # The whole state is measured, so the model's states are the rig's own, and K acts on the measurements.
    config = aircraft.config(model={"kind": "state"}, stop={"accuracy": 0.05, "max_samples": 20_000})
    session = client.create_session(config)
    session.run(rig.measure, rig.apply, paced=False)
    model = session.model()

if model.verdict != "trusted":
    raise SystemExit(f"Design nothing on this model: {[finding.message for finding in model.findings]}")

Q, R = np.eye(len(model.outputs)), np.eye(len(model.inputs))
K, _, _ = control.dlqr(model.to_control(), Q, R)
print(f"{model.samples} samples gave u = -K x with K =\n{K.round(3)}")

# Only a simulation allows this check: the cost of K on the true plant, beside the least possible.
closed_loop = aircraft.A - aircraft.B @ K
cost = np.trace(control.dlyap(closed_loop.T, Q + K.T @ R @ K))
least = np.trace(control.dlqr(aircraft.A, aircraft.B, Q, R)[1])
print(f"closed-loop radius: {np.abs(np.linalg.eigvals(closed_loop)).max():.3f}")
print(f"cost over the optimum: {cost / least:.4f}")
