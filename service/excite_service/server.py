"""Running the application under uvicorn."""

from __future__ import annotations

import contextlib
import signal
import socket
import sys
import threading
from collections.abc import Callable

import uvicorn

from excite.errors import InUseError
from excite_service.guard import check_exposure
from excite_service.pool import prepare_children
from excite_service.settings import MAX_MESSAGE_BYTES, Settings
from excite_service.store import open_store


class _Server(uvicorn.Server):
    on_ready: Callable[[str], object]

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started and sockets:
            host, port = sockets[0].getsockname()[:2]
            self.on_ready(f"http://{f'[{host}]' if ':' in host else host}:{port}")


def run_server(settings: Settings, on_ready: Callable[[str], object]) -> None:
    """Serve until interrupted. Connections are accepted only once a step can be answered."""
    check_exposure(settings)
    # uvicorn raises the signal again once it has stopped, and the store must still be closed after that.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Each time the event loop lets go of the interpreter, a busy thread may keep it this long.
    sys.setswitchinterval(1e-4)
    with contextlib.closing(open_store(settings, serving=True)) as store, _bind(settings) as listener:
        prepare_children()
        from excite_service.app import create_app  # Slow, so it overlaps the children's imports.

        _warm_up_aloud()  # Before uvicorn takes over the signals, so that Ctrl-C can end a compilation.
        config = uvicorn.Config(
            create_app(settings, store),
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            # Pings would drop a slow rig, which reads only after it has sent. TCP keep-alive finds dead ones.
            ws_ping_interval=None,
            timeout_keep_alive=120,
            timeout_graceful_shutdown=3,
        )
        server = _Server(config)
        server.on_ready = on_ready
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])


def _bind(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    if sys.platform != "win32":  # There it would let two servers share a port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise InUseError(
            f"Cannot listen on {settings.host}:{settings.port} ({error.strerror}). Check --host and --port."
        ) from None
    return listener


def _warm_up_aloud() -> None:
    """Name each part that takes longer than loading it from the cache would."""
    from excite_solvers.online.warmup import warm_up

    notices: list[threading.Timer] = []

    def begin(part: str | None) -> None:
        if notices:
            notices.pop().cancel()
        if part:
            line = f"Preparing {part}. A first start compiles it, which can take a minute."
            notices.append(threading.Timer(3, print, [line], {"file": sys.stderr}))
            notices[0].start()

    try:
        warm_up(begin)
    finally:
        begin(None)
