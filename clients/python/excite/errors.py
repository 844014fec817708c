"""The errors that arise between a client and a server. They extend the solvers' tree."""

from excite_solvers.errors import Error


class UnauthorizedError(Error):
    """The token is missing or wrong."""

    code = "unauthorized"
    status = 401


class ForbiddenError(Error):
    """A foreign ``Host`` or ``Origin``, or a write with the read-only token."""

    code = "forbidden"
    status = 403


class NotFoundError(Error):
    """No such session, dataset, job or path."""

    code = "not_found"
    status = 404


class InUseError(Error):
    """What was to be deleted or opened is still in use."""

    code = "in_use"
    status = 409


class TooManySessionsError(Error):
    """The server already holds as many active sessions as it may."""

    code = "too_many_sessions"
    status = 429


class UnavailableError(Error):
    """The server or its store cannot be reached just now. Sending the same request again is safe."""

    code = "unavailable"
    status = 503


class StorageFullError(Error):
    """The storage budget is spent, or the disk is full."""

    code = "storage_full"
    status = 507


class MissedRepliesError(Error):
    """``max_missed`` ticks in a row passed without a reply, so the rig was brought to rest."""

    code = "missed_replies"
    status = 504
