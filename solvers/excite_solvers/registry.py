"""Batch methods. Each is declared once, in the module of its name; every interface follows from that."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from excite_solvers import blas
from excite_solvers.errors import InvalidInputError, SolverError, TooLargeError
from excite_solvers.record import Record
from excite_solvers.results import Result
from excite_solvers.schema import Strict

FAMILIES = ("linear", "graphs", "control", "switched", "nonlinear")

Solver = TypeVar("Solver", bound=Callable[[Record, Any], Result])


class Shape(NamedTuple):
    """The size of a record: enough to refuse a job without reading its data."""

    samples: int
    inputs: int
    outputs: int
    runs: int = 1

    @classmethod
    def of(cls, record: Record) -> Shape:
        return cls(record.samples, len(record.inputs), len(record.outputs), len(record.runs))


@dataclass(frozen=True)
class Method:
    """A batch method. ``limit`` says why a job is too large and what would do instead, or returns None."""

    name: str
    params: type[Strict]
    solve: Callable[[Record, Any], Result]
    limit: Callable[[Shape, Any], str | None]

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.solve) or "").partition("\n")[0]

    def check(self, shape: Shape, params: Mapping[str, Any] | Strict) -> Strict:
        """The validated parameters, if a job of this size may start."""
        checked = self.params.parse(params)
        if excess := self.limit(shape, checked):
            raise TooLargeError(excess)
        return checked

    def run(
        self,
        record: Record,
        params: Mapping[str, Any] | Strict,
        progress: Callable[[float], None] | None = None,
    ) -> Result:
        checked = self.check(Shape.of(record), params)
        token = _listener.set(progress)
        try:
            with blas.one_thread():
                result = self.solve(record, checked)
        except np.linalg.LinAlgError as error:
            raise SolverError(
                f"{self.name} broke down on this record ({error}). Look for constant or duplicated "
                "channels, or ask for a smaller model."
            ) from error
        finally:
            _listener.reset(token)
        findings = [*record.findings, *(each for each in result.findings if each not in record.findings)]
        return result.model_copy(update={"method": self.name, "findings": findings})


_methods: dict[str, Method] = {}
_listener: ContextVar[Callable[[float], None] | None] = ContextVar("progress", default=None)


def batch_method(
    name: str, *, params: type[Strict], limit: Callable[[Shape, Any], str | None]
) -> Callable[[Solver], Solver]:
    """Declare ``solve(record, params) -> Result``. The first line of its docstring is its summary."""

    def declare(solve: Solver) -> Solver:
        _methods[name] = Method(name, params, solve, limit)
        return solve

    return declare


def report_progress(fraction: float) -> None:
    """Tell whoever runs the present method how far it is, from 0 to 1."""
    if listener := _listener.get():
        listener(min(1.0, max(0.0, fraction)))


def find_method(name: str) -> Method:
    """The method of this name, importing no other."""
    for family in FAMILIES:
        module = f"excite_solvers.{family}.{name}"
        if name not in _methods and name.isidentifier() and importlib.util.find_spec(module):
            importlib.import_module(module)
    if name not in _methods:
        names = ", ".join(method.name for method in all_methods())
        raise InvalidInputError(f"There is no method {name!r}. Choose one of: {names}.")
    return _methods[name]


def all_methods() -> list[Method]:
    for family in FAMILIES:
        package = importlib.import_module(f"excite_solvers.{family}")
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    return sorted(_methods.values(), key=lambda method: method.name)
