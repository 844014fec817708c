"""Excite's Python SDK. Importing it loads no Numba, SciPy, cvxpy or FastAPI."""

from excite.client import Client
from excite.errors import (
    ForbiddenError,
    InUseError,
    MissedRepliesError,
    NotFoundError,
    StorageFullError,
    TooManySessionsError,
    UnauthorizedError,
    UnavailableError,
)
from excite.local_session import local
from excite.logs import Log
from excite.rig import Reply
from excite.session import Session
from excite.status import Status, Summary
from excite_solvers.config import Input, ModelConfig, Output, PlannerConfig, SessionConfig, StopRules
from excite_solvers.errors import (
    Error,
    InvalidInputError,
    NotIdentifiableError,
    SequenceError,
    SolverError,
    TooLargeError,
    WriterError,
)
from excite_solvers.record import Record
from excite_solvers.results import Finding, LinearModel, Result

__all__ = [
    "Client",
    "Error",
    "Finding",
    "ForbiddenError",
    "InUseError",
    "Input",
    "InvalidInputError",
    "LinearModel",
    "Log",
    "MissedRepliesError",
    "ModelConfig",
    "NotFoundError",
    "NotIdentifiableError",
    "Output",
    "PlannerConfig",
    "Record",
    "Reply",
    "Result",
    "SequenceError",
    "Session",
    "SessionConfig",
    "SolverError",
    "Status",
    "StopRules",
    "StorageFullError",
    "Summary",
    "TooLargeError",
    "TooManySessionsError",
    "UnauthorizedError",
    "UnavailableError",
    "WriterError",
    "local",
]
