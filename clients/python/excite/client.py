"""The way in to a server."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Self

from excite.jobs import JobCalls
from excite.remote import RemoteSession
from excite.status import Summary
from excite.transport import Transport, resource
from excite_solvers.config import SessionConfig


class Client(JobCalls):
    """A connection to an Excite server.

    Parameters
    ----------
    url, token
        By default EXCITE_URL, or else this machine's port 8750; and EXCITE_TOKEN.
    timeout
        Seconds to wait for an answer. For this long, a step keeps reconnecting and resending.
    """

    def __init__(self, url: str | None = None, token: str | None = None, timeout: float = 30.0) -> None:
        self.transport = Transport(url, token, timeout)
        self._sessions: weakref.WeakSet[RemoteSession] = weakref.WeakSet()

    def create_session(self, config: SessionConfig | Mapping[str, Any]) -> RemoteSession:
        checked = SessionConfig.parse(config).model_dump(mode="json")
        return self._open(self.transport.request("POST", "/v1/sessions", json=checked))

    def session(self, id: str, take_over: bool = False) -> RemoteSession:
        """An existing session. To step one that another writer has stepped, take it over."""
        status = self.transport.request("GET", resource("sessions", id), params={"fresh": False})
        session = self._open(status)
        if take_over:
            session.take_over()
        return session

    def sessions(self) -> Iterator[Summary]:
        """Every session, newest first."""
        return map(Summary.model_validate, self.transport.items("/v1/sessions"))

    def _open(self, status: dict[str, Any]) -> RemoteSession:
        session = RemoteSession(self.transport, status)
        self._sessions.add(session)
        return session

    def close(self) -> None:
        for session in list(self._sessions):
            session.close()
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
