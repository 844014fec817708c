"""What every configuration, message and result is built from."""

from __future__ import annotations

from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, ValidationError, WithJsonSchema

from excite_solvers.errors import InvalidInputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Complexes = NDArray[np.complex128]

# Squares of anything larger overflow when summed.
LARGEST_VALUE = 1e100


def _floats(value: Any) -> Floats:
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("must be an array of numbers, with rows of equal length") from None


def _complexes(value: Any) -> Complexes:
    if isinstance(value, dict):
        return _floats(value["real"]) + 1j * _floats(value["imag"])
    return np.asarray(value, dtype=np.complex128)


def json_array(array: Floats) -> Any:
    """Nested lists, with ``None`` for what JSON cannot hold."""
    finite = np.isfinite(array)
    return (array if finite.all() else np.where(finite, array.astype(object), np.array(None))).tolist()


_ARRAY_SCHEMA = {"type": "array", "items": {}}

# NumPy arrays in Python, nested lists in JSON.
Array = Annotated[
    Floats,
    PlainValidator(_floats),
    PlainSerializer(json_array, when_used="json"),
    WithJsonSchema(_ARRAY_SCHEMA),
]
IntArray = Annotated[
    Ints,
    PlainValidator(lambda value: np.asarray(value, dtype=np.int64)),
    PlainSerializer(lambda array: array.tolist(), when_used="json"),
    WithJsonSchema(_ARRAY_SCHEMA),
]
ComplexArray = Annotated[
    Complexes,
    PlainValidator(_complexes),
    PlainSerializer(lambda z: {"real": json_array(z.real), "imag": json_array(z.imag)}, when_used="json"),
    WithJsonSchema({"type": "object", "properties": {"real": _ARRAY_SCHEMA, "imag": _ARRAY_SCHEMA}}),
]


class Strict(BaseModel):
    """What users write: an unknown key, NaN or infinity is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, value: Any) -> Self:
        """Validate a mapping, or pass an instance through. Raises ``InvalidInputError``."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise InvalidInputError.from_validation(error.errors()) from None


class Document(BaseModel):
    """What Excite writes. Keys added by a later release are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)
