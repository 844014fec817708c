"""Simulated plants, for the demo, examples, tests and benchmarks."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from excite_solvers.schema import Floats


@dataclass(frozen=True)
class Plant:
    """``x+ = A x + B u + w``, ``y = C x + v``. The noise figures are standard deviations."""

    name: str
    dt: float
    A: Floats
    B: Floats
    C: Floats
    process_noise: float = 0.0
    sensor_noise: float = 0.0
    credit: str = ""

    def config(self, **settings: Any) -> dict[str, Any]:
        """A session configuration for this plant, with inputs in [-1, 1]."""
        return {
            "name": self.name,
            "dt": self.dt,
            "inputs": [{"name": f"u{i}", "min": -1, "max": 1} for i in range(self.B.shape[1])],
            "outputs": [{"name": f"y{i}"} for i in range(len(self.C))],
            **settings,
        }


@dataclass
class SimulatedRig:
    """A plant behind the two calls of a real rig. Each ``apply`` advances it by one tick."""

    plant: Plant
    seed: int = 0
    x: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.x = np.zeros(len(self.plant.A))
        self._rng = np.random.default_rng(self.seed)

    def measure(self) -> Floats:
        return self.plant.C @ self.x + self._rng.normal(0, self.plant.sensor_noise, len(self.plant.C))

    def apply(self, u: ArrayLike) -> None:
        noise = self._rng.normal(0, self.plant.process_noise, len(self.x))
        self.x = self.plant.A @ self.x + self.plant.B @ np.asarray(u) + noise


def published_plants(group: str | None = None) -> dict[str, Plant]:
    """Reference plants by name: all, or those of ``whole_state``, ``few_sensors`` or ``unstable``."""
    groups = json.loads(resources.files(__package__).joinpath("plants.json").read_text("utf-8"))
    plants = {}
    for entry in groups[group] if group else [entry for entries in groups.values() for entry in entries]:
        matrices = {"C": np.eye(len(entry["A"]))} | {
            key: np.array(entry[key]) for key in "ABC" if key in entry
        }
        plants[entry["name"]] = Plant(**entry | matrices)
    return plants
