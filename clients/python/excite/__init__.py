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
from excite.export import save
from excite.files import MissingReaderError, UnreadableFileError, list_columns, read_record
from excite.fitting import fit
from excite.jobs import Dataset, Job, JobCancelledError, TimeLimitError, WaitTimeoutError, WorkerLostError
from excite.local_session import local
from excite.logs import Log
from excite.plots import plot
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
    "Dataset",
    "Error",
    "Finding",
    "ForbiddenError",
    "InUseError",
    "Input",
    "InvalidInputError",
    "Job",
    "JobCancelledError",
    "LinearModel",
    "Log",
    "MissedRepliesError",
    "MissingReaderError",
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
    "TimeLimitError",
    "TooLargeError",
    "TooManySessionsError",
    "UnauthorizedError",
    "UnavailableError",
    "UnreadableFileError",
    "WaitTimeoutError",
    "WorkerLostError",
    "WriterError",
    "fit",
    "list_columns",
    "local",
    "plot",
    "read_record",
    "save",
]
