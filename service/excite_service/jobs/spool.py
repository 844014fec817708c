"""An upload's way to the reader: streamed into a temporary file, a little at a time."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

from starlette.requests import ClientDisconnect, Request

from excite.errors import StorageFullError, UnavailableError
from excite_service.settings import Settings
from excite_service.store.sqlite import DISK_RESERVE

MAX_UPLOADS = 8
_PREFIX = "excite-upload-"
_BATCH_BYTES = 2**20
_FAST_PIECE_BYTES = 2**16
_SILENCE_SECONDS = 60


class Spool:
    def __init__(self, settings: Settings) -> None:
        self._folder = Path(tempfile.gettempdir()) if settings.redis else settings.data.resolve()
        self._active = 0
        # A server that was killed leaves its files behind. In a shared folder, fresh ones may be in use.
        oldest = time.time() - (3600 if settings.redis else 0)
        for path in self._folder.glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime <= oldest:
                    path.unlink()

    @contextlib.asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[tuple[str, int]]:
        """The path and size of a file that holds the request's body, until the block ends."""
        if self._active >= MAX_UPLOADS:
            raise UnavailableError(f"{MAX_UPLOADS} uploads are under way. Send this again in a moment.")
        self._active += 1
        path = None
        try:
            try:
                descriptor, path = await asyncio.to_thread(tempfile.mkstemp, "", _PREFIX, self._folder)
                with open(descriptor, "wb") as file:
                    await self._copy(request, file)
                    size = file.tell()
            except TimeoutError:
                raise ClientDisconnect from None
            except OSError as error:
                raise StorageFullError(f"The server cannot keep the upload: {error.strerror}.") from error
            yield path, size
        finally:
            self._active -= 1
            if path:
                await asyncio.to_thread(os.unlink, path)

    async def _copy(self, request: Request, file: BinaryIO) -> None:
        batch: list[bytes] = []
        async with asyncio.timeout(_SILENCE_SECONDS) as silence:
            async for piece in request.stream():
                batch.append(piece)
                if sum(map(len, batch)) >= _BATCH_BYTES or len(batch) >= 100:
                    await asyncio.to_thread(self._write, file, batch)
                    batch = []
                if len(piece) >= _FAST_PIECE_BYTES:
                    await asyncio.sleep(0.001)  # A fast link would otherwise keep the rigs' event loop busy.
                silence.reschedule(asyncio.get_running_loop().time() + _SILENCE_SECONDS)
        await asyncio.to_thread(self._write, file, batch)

    def _write(self, file: BinaryIO, batch: list[bytes]) -> None:
        if shutil.disk_usage(self._folder).free < DISK_RESERVE:
            raise StorageFullError("The server's disk is nearly full, and what is left is for running rigs.")
        file.writelines(batch)
        file.flush()
