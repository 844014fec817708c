"""A method that misbehaves on request. It exists in processes that have this folder on PYTHONPATH."""

import codecs
import ctypes
import os
import time
from pathlib import Path

from excite_solvers.errors import SolverError
from excite_solvers.registry import batch_method, report_progress
from excite_solvers.results.design import DesignResult
from excite_solvers.schema import Strict

# Text in the encoding "fatal" ends the process that reads it, as a fault in a native reader would.
codecs.register(lambda name: os._exit(1) if name == "fatal" else None)


class Params(Strict):
    act: str = "echo"
    folder: str = ""
    most: int = 10**9


@batch_method("probe", params=Params, limit=lambda shape, params: "Try pem." * (shape.samples > params.most))
def probe(record, params):
    """Notes its process id in ``folder``, acts, and returns the record's first run."""
    if params.folder:
        with open(Path(params.folder, "pids"), "a") as pids:
            print(os.getpid(), file=pids)
    while params.act in ("wait", "native") and not Path(params.folder, "go").exists():
        report_progress(0.5)
        if params.act == "native":
            ctypes.PyDLL(None).sleep(600)  # Keeps the interpreter's lock, as a stuck solver would.
        time.sleep(0.02)
    if params.act == "die":
        os._exit(1)
    if params.act == "fail":
        raise SolverError("Lower the order.")
    if params.act == "bug":
        raise KeyError("secret")
    u, y = record.runs[0]
    names = {"inputs": list(record.inputs), "outputs": list(record.outputs)}
    return DesignResult(dt=record.dt, planner=f"{len(record.runs)} runs", u=u, y=y, **names)
