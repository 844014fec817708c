"""Who may ask for what, and how much they may send. This service moves hardware."""

from __future__ import annotations

import hmac
import ipaddress
import re
import socket

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from excite.errors import ForbiddenError, UnauthorizedError
from excite_service.problems import problem_response
from excite_service.settings import MAX_MESSAGE_BYTES, MAX_UPLOAD_BYTES, Settings, is_loopback
from excite_solvers.errors import Error, InvalidInputError, TooLargeError

# These hold no data, and a browser must load them before it can ask for a token.
_PUBLIC = re.compile(r"/|/healthz|/docs|/openapi\.json|/favicon\.ico|/static/.*")
_HOST = re.compile(r"(?:\[(?P<ipv6>[^]]+)]|(?P<name>[^:]+))(?::\d+)?")


def check_exposure(settings: Settings) -> None:
    """Refuse settings that would leave the rigs open to the network."""
    if not settings.token and (not is_loopback(settings.host) or settings.allow_host):
        raise InvalidInputError(
            "Anyone who can reach this server could move the rigs. Set EXCITE_TOKEN to a long random "
            "secret, or leave out --host and --allow-host to serve this machine alone."
        )
    if settings.read_token and settings.token in (None, "", settings.read_token):
        raise InvalidInputError("EXCITE_READ_TOKEN needs EXCITE_TOKEN as well, set to another secret.")


class Guard:
    """ASGI middleware in front of every route, WebSockets included."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._token = (settings.token or "").encode()
        self._read_token = (settings.read_token or "").encode()
        self._exposed = not is_loopback(settings.host)
        self._names = {name.lower() for name in (settings.host, *settings.allow_host)}
        if self._exposed:
            self._names |= {socket.gethostname().lower(), f"{socket.gethostname().lower()}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = dict(scope["headers"])
            try:
                self._check_site(headers)
                scope.setdefault("state", {})["may_write"] = self._check_token(scope, headers)
                receive = _limit_body(scope, headers, receive)
            except Error as error:
                return await problem_response(error)(scope, receive, send)
        return await self._app(scope, receive, send)

    def _check_site(self, headers: dict[bytes, bytes]) -> None:
        """Keep out web pages from elsewhere, even those whose name has been pointed at this machine."""
        host = headers.get(b"host", b"").decode("latin-1").lower()
        parts = _HOST.fullmatch(host)
        if not parts or not self._is_ours(parts["ipv6"] or parts["name"]):
            raise ForbiddenError(
                f"This server does not answer to the host {host[:100]!r}. Use its address, or start it "
                "with a token and --allow-host NAME."
            )
        origin = headers.get(b"origin")
        if origin is not None and origin.decode("latin-1").lower() not in (
            f"http://{host}",
            f"https://{host}",
        ):
            raise ForbiddenError("Pages from another origin may not call this server. Use its own dashboard.")

    def _is_ours(self, name: str) -> bool:
        if name in self._names or "*" in self._names or is_loopback(name):
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return self._exposed

    def _check_token(self, scope: Scope, headers: dict[bytes, bytes]) -> bool:
        """Whether the caller may write."""
        reads = scope.get("method") in ("GET", "HEAD")
        if not self._token or (reads and _PUBLIC.fullmatch(scope["path"])):
            return not self._token
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        given = given.strip() if scheme.lower() == b"bearer" else b""
        if hmac.compare_digest(given, self._token):
            return True
        if not self._read_token or not hmac.compare_digest(given, self._read_token):
            raise UnauthorizedError(
                "Send this server's token as 'Authorization: Bearer TOKEN'. The SDK and the command line "
                "take it from EXCITE_TOKEN."
            )
        if not reads:
            raise ForbiddenError("This token is read-only. Use the server's full token to change anything.")
        return False


def _limit_body(scope: Scope, headers: dict[bytes, bytes], receive: Receive) -> Receive:
    upload = scope["path"].startswith("/v1/datasets")
    limit = MAX_UPLOAD_BYTES if upload else MAX_MESSAGE_BYTES
    refusal = f"This request may hold at most {limit >> 20} MiB. Send less at a time."
    if int(headers.get(b"content-length", 0)) > limit:
        raise TooLargeError(refusal)
    if b"transfer-encoding" not in headers:
        return receive
    received = 0

    async def counted() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise HTTPException(413, refusal)  # FastAPI lets no other kind out of its body parser.
        return message

    return counted
