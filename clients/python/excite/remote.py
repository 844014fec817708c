"""A session on a server. Steps and blocks go over its WebSocket, all else over HTTP."""

from __future__ import annotations

import secrets
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from excite.logs import Log
from excite.rig import Reply
from excite.session import Session
from excite.status import Status
from excite.stream import Stream
from excite.transport import Transport, resource, to_json
from excite_solvers.arguments import real_numbers
from excite_solvers.config import Input, Output
from excite_solvers.errors import InvalidInputError
from excite_solvers.online.messages import checked_row, checked_rows
from excite_solvers.results import LinearModel
from excite_solvers.schema import Floats

# A fit of a large rig on a busy server may take this many times the client's timeout.
_FIT_TIMEOUTS = 10


class RemoteSession(Session):
    def __init__(self, transport: Transport, document: dict[str, Any]) -> None:
        status = Status.model_validate(document)
        self.id, self.config = status.id, status.config
        self.state, self.next_seq = status.state, status.next_seq
        self._transport, self._path = transport, resource("sessions", status.id)
        self._writer = secrets.token_hex(6)
        self._stream = Stream(transport, f"{self._path}/stream")
        # Each message on its way: its seq, the ticks that it holds, and the ticket for its answer.
        self._posted: deque[tuple[int, int, int]] = deque(maxlen=self.config.delay + 2)
        self._by_hand = deque(maxlen=self.config.delay + 1)

    def take_over(self) -> None:
        """Become the session's one writer. The one before is refused from now on."""
        status = self._transport.request("POST", f"{self._path}/take_over", json={"writer": self._writer})
        self.state, self.next_seq = status["state"], status["next_seq"]

    def status(self, fresh: bool | None = None) -> Status:
        if fresh is None and self._posted:
            fresh = True  # We are the rig, so the server need not wait to see whether it has paused.
        patience = None if fresh is False else _FIT_TIMEOUTS * self._transport.timeout
        status = self._transport.request("GET", self._path, params={"fresh": fresh}, timeout=patience)
        return Status.model_validate(status)

    def model(self) -> LinearModel:
        patience = _FIT_TIMEOUTS * self._transport.timeout
        return LinearModel.model_validate(
            self._transport.request("GET", f"{self._path}/model", timeout=patience)
        )

    def samples(self) -> Log:
        parts, cursor = [], None
        end = self.status(fresh=False).next_seq  # A rig that streams on must not keep us here.
        while True:
            params = {"cursor": cursor, "limit": 50_000}
            page = self._transport.request("GET", f"{self._path}/samples", params=params)
            if page["seq"]:
                columns = (np.array(page[key], dtype=np.float64) for key in Log._fields[1:])
                parts.append(Log(np.array(page["seq"], dtype=np.int64), *columns))
            if (cursor := page["next"]) is None or page["seq"][-1] >= end:
                return Log.join(self.config, parts)

    def csv(self) -> Iterator[bytes]:
        return self._transport.download(f"{self._path}/samples", {"format": "csv"})

    def delete(self) -> None:
        self._transport.request("DELETE", self._path)
        self.close()

    def close(self) -> None:
        self._stream.close()

    def _stop(self, reason: str, abandoned: bool = False, timeout: float | None = None) -> Status:
        body = {"reason": reason, "abandoned": abandoned, "writer": self._writer}
        return Status.model_validate(
            self._transport.request("POST", f"{self._path}/stop", json=body, timeout=timeout)
        )

    def _hand_replies(self) -> Iterable[tuple[int, ArrayLike]]:
        return self._by_hand

    def prepare(self) -> None:
        self._stream.open()

    def post_step(self, seq: int, y: ArrayLike, applied: ArrayLike | None) -> None:
        message = {"seq": seq, "y": _row("y", y, self.config.outputs), "writer": self._writer}
        if applied is not None:
            message["applied"] = _row("applied", applied, self.config.inputs)
        self._post(seq, 1, message)

    def post_block(self, seq: int, y: ArrayLike, u: ArrayLike, next: int) -> None:
        rows = {"y": checked_rows("y", y, self.config.outputs), "u": checked_rows("u", u, self.config.inputs)}
        self._post(seq, len(rows["y"]), {"seq": seq, **rows, "next": next, "writer": self._writer})

    def _post(self, seq: int, ticks: int, message: dict[str, Any]) -> None:
        text = to_json(message)
        # JSON has no infinity. It would arrive as a missing value, and so slip past the output limits.
        if b"null" in text and any(np.isinf(message.get(key, 0)).any() for key in ("y", "u", "applied")):
            raise InvalidInputError("A value is infinite. Mark a missing value with NaN.")
        if self._posted and self._posted[-1][0] == seq:
            self._posted.pop()
        self._posted.append((seq, ticks, self._stream.post(text)))

    def collect(self, seq: int, deadline: float) -> Reply | None:
        _, _, ticket = next(posted for posted in reversed(self._posted) if posted[0] == seq)
        answer = self._stream.collect(ticket, deadline)
        if answer is None:
            return None
        u, start = np.array(answer["u"], dtype=np.float64), answer.get("start")
        self.state, self.next_seq = answer["state"], self._posted[-1][0] + self._posted[-1][1]
        if start is None:
            self._by_hand.append((seq, answer["u"]))
        else:
            u, self.start = u.reshape(-1, len(self.config.inputs)), start
        return Reply(seq, u, self.state, start)

    def wait_for(self, seq: int) -> Reply:
        if (reply := self.collect(seq, time.perf_counter() + self._transport.timeout)) is None:
            self._stream.close()  # It may be a connection that will never answer.
            raise self._stream.trouble
        return reply


def _row(key: str, value: ArrayLike, channels: Sequence[Input | Output]) -> Floats:
    """Take what a local session takes. A row of the right shape is left for the server to check."""
    row = real_numbers(key, value)
    return row if row.shape == (len(channels),) else checked_row(key, value, channels)
