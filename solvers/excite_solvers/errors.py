"""The one error tree. A ``code`` is stable, and a ``detail`` says what to do next."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any


class Error(Exception):
    """Base of every Excite error. ``extra`` holds further members of its problem document."""

    code = "error"
    status = 500

    def __init__(self, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.extra = extra

    def problem(self) -> dict[str, Any]:
        """This error as an RFC 9457 problem document."""
        return {
            "type": f"urn:excite:{self.code}",
            "title": self.code.replace("_", " ").capitalize(),
            "status": self.status,
            "code": self.code,
            "detail": self.detail,
            **self.extra,
        }

    @staticmethod
    def from_problem(problem: Mapping[str, Any]) -> Error:
        """The error that a problem document describes; a plain ``Error`` if its code is new to us."""
        code = problem.get("code", Error.code)
        kinds = [Error]
        for kind in kinds:
            kinds.extend(kind.__subclasses__())
        standard = ("type", "title", "status", "code", "detail")
        extra = {key: value for key, value in problem.items() if key not in standard}
        kind = next((kind for kind in kinds if kind.code == code), Error)
        error = kind(problem.get("detail", ""), **extra)
        error.code, error.status = code, problem.get("status", kind.status)
        return error


class InvalidInputError(Error, ValueError):
    """A configuration, message, parameter or record that cannot be used as it is."""

    code = "invalid_input"
    status = 422

    @classmethod
    def from_validation(cls, errors: Iterable[Mapping[str, Any]]) -> InvalidInputError:
        """Put pydantic's ``errors()`` into words that name each field at fault."""
        faults = []
        for error in errors:
            where = ".".join(str(part) for part in error["loc"])
            unknown = error["type"] == "extra_forbidden"
            what = "unknown key" if unknown else error["msg"].removeprefix("Value error, ")
            faults.append(f"{where}: {what}" if where else what)
        return cls("; ".join(faults[:10]))


class TooLargeError(Error):
    """Past a stated limit of size."""

    code = "too_large"
    status = 413


class NotIdentifiableError(Error):
    """The data do not determine what was asked for."""

    code = "not_identifiable"
    status = 409


class SolverError(Error):
    """A numerical method ended without a usable answer."""

    code = "solver_failed"
    status = 422


class SequenceError(Error):
    """An older ``seq``, or the last one with other content."""

    code = "sequence_conflict"
    status = 409

    @property
    def expected(self) -> int:
        return int(self.extra["expected"])


class WriterError(Error):
    """Another writer owns the session."""

    code = "writer_conflict"
    status = 409
