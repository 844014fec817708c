"""Results, one module a family. They need only pydantic and NumPy, so that a light client can read them."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

from excite_solvers.errors import InvalidInputError
from excite_solvers.results.base import Finding, Result, Verdict
from excite_solvers.results.model import LinearModel, Pole, Response

__all__ = ["Finding", "LinearModel", "Pole", "Response", "Result", "Verdict", "parse_result"]


def parse_result(document: Mapping[str, Any]) -> Result:
    """The typed result that a job's JSON holds."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    kinds = [Result]
    for kind in kinds:
        if kind.model_fields["kind"].default == document.get("kind"):
            return kind.model_validate(document)
        kinds.extend(kind.__subclasses__())
    raise InvalidInputError(
        f"This release cannot read a result of kind {document.get('kind')!r}; upgrade it."
    )
