"""A session's state as bytes: a JSON header, then plain arrays. It is a cache, valid for this code alone."""

from __future__ import annotations

import json
import struct
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from excite_solvers.online.engine import Agenda, Engine
from excite_solvers.online.kernels.compiler import source_digest
from excite_solvers.online.kernels.state import Fit, Model
from excite_solvers.online.rig_state import CHANGING
from excite_solvers.results.session import Report

_HERE = Path(__file__).parent
_CODE = source_digest(_HERE, _HERE.with_name("estimation")).encode()
_HEAD = struct.Struct(f"<{len(_CODE)}sI")
_FITS = ("fit", "controller_fit")


def save(engine: Engine, protocol: dict[str, Any]) -> bytes:
    rig, model = engine.rig._replace(window=engine.rig.window[: engine.filled]), engine.model._asdict()
    groups = {name: model.pop(name)._asdict() for name in _FITS} | {
        "rig": {name: getattr(rig, name) for name in CHANGING},
        "model": model,
        "memory": engine.memory or {},
        "review": {"sensors": engine.reviewed_sensors},
    }
    arrays = [(group, name, np.asarray(value)) for group in groups for name, value in groups[group].items()]
    header = {
        "protocol": protocol,
        "agenda": asdict(engine.agenda),
        "report": engine.report.model_dump(mode="json"),
        "arrays": [(group, name, dtype_to_descr(a.dtype), a.shape) for group, name, a in arrays],
    }
    text = json.dumps(header).encode()
    return b"".join([_HEAD.pack(_CODE, len(text)), text, *(array.tobytes() for _, _, array in arrays)])


def load(engine: Engine, snapshot: bytes) -> dict[str, Any] | None:
    """Put a snapshot into a new engine, and return its ``protocol``; None if other code wrote it."""
    if not snapshot.startswith(_CODE):
        return None
    offset = _HEAD.size + _HEAD.unpack_from(snapshot)[1]
    header = json.loads(snapshot[_HEAD.size : offset])
    groups: dict[str, dict[str, Any]] = {}
    for group, name, description, shape in header["arrays"]:
        array = np.ndarray(shape, descr_to_dtype(description), snapshot, offset).copy()
        groups.setdefault(group, {})[name] = array.item() if group == "model" and not shape else array
        offset += array.nbytes
    model = Model(**groups["model"], **{name: Fit(**groups[name]) for name in _FITS})  # type: ignore[arg-type]
    engine.hold(engine.rig._replace(**groups["rig"]), model)
    engine.agenda, engine.report = Agenda(**header["agenda"]), Report.model_validate(header["report"])
    engine.memory, engine.reviewed_sensors = groups.get("memory"), groups["review"]["sensors"]
    return dict(header["protocol"])
