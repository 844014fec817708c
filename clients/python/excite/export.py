"""Results and models as files: JSON, MAT, and CSV for a designed input."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel

from excite.logs import csv_names
from excite_solvers.errors import InvalidInputError
from excite_solvers.results import LinearModel, Result

SUFFIXES = (".json", ".mat", ".csv")


def linear_model(result: Result | LinearModel) -> LinearModel | None:
    model = getattr(result, "model", result)
    return model if isinstance(model, LinearModel) else None


def to_json(result: Result | LinearModel, **forms: BaseModel) -> bytes:
    """A job's result, with any other ``forms`` of its model as further keys."""
    document = result.model_dump(mode="json") | {
        key: form.model_dump(mode="json") for key, form in forms.items()
    }
    return orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE)


def save(result: Result | LinearModel, path: str | os.PathLike[str], **forms: BaseModel) -> None:
    """Write a result or a model in the format that the suffix names.

    In a MAT file each field is a variable, and a linear model's ``A``, ``B``, ``C``, ``D`` and ``Ts`` stand
    at the top, ready for ``ss(A, B, C, D, Ts)``.
    """
    writer = {".json": to_json, ".mat": _to_mat, ".csv": _to_csv}[check_suffix(path, SUFFIXES)]
    Path(path).write_bytes(writer(result, **forms))


def check_suffix(path: str | os.PathLike[str], suffixes: tuple[str, ...]) -> str:
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise InvalidInputError(f"End the name {os.fspath(path)!r} in one of {', '.join(suffixes)}.")
    return suffix


def _to_csv(result: Any, **forms: BaseModel) -> bytes:
    if getattr(result, "kind", None) != "design":
        raise InvalidInputError("Only a designed input is a table. Save this as .json or .mat.")
    rows = (f"{k * result.dt:.15g},{','.join(map(repr, u))}\n" for k, u in enumerate(result.u.tolist()))
    return csv_names(["time (s)", *result.inputs]) + "".join(rows).encode()


def _to_mat(result: Result | LinearModel, **forms: BaseModel) -> bytes:
    from scipy.io import savemat

    variables = _matlab(dict(result) | forms)
    if model := linear_model(result):
        variables |= {"A": model.A, "B": model.B, "C": model.C, "D": model.D, "Ts": model.dt}
    file = io.BytesIO()
    savemat(file, variables, long_field_names=True, oned_as="column", do_compression=True)
    return file.getvalue()


def _matlab(value: Any) -> Any:
    """Structs, cell arrays and doubles, with [] for what is absent."""
    if isinstance(value, BaseModel | Mapping):
        return {key: _matlab(item) for key, item in dict(value).items()}
    if value is None:
        return np.empty((0, 0))
    if isinstance(value, str | bool) or (isinstance(value, np.ndarray) and value.dtype.kind in "fc"):
        return value
    if isinstance(value, list) and any(isinstance(item, str | BaseModel | np.ndarray) for item in value):
        cells = np.empty(len(value), dtype=object)
        for index, item in enumerate(value):
            cells[index] = _matlab(item)
        return cells
    return np.asarray(value, dtype=np.float64)
