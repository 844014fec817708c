"""The floor for a step: a FastAPI WebSocket that answers JSON with JSON, and a client for it."""

import contextlib
import json
import socket
import subprocess
import sys
import time

import uvicorn
from fastapi import FastAPI, WebSocket

from excite.stream import Stream
from excite.transport import Transport
from tests.support.servers import free_port, wait_until

app = FastAPI()


@app.websocket("/stream")
async def stream(websocket: WebSocket):
    await websocket.accept()
    async for message in websocket.iter_json():
        await websocket.send_json({"seq": message["seq"], "u": [0.5, -0.5], "state": "running"})


@contextlib.contextmanager
def bare_server():
    """Yields the address of a bare server in a process of its own."""
    port = free_port()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, "-m", "benchmarks.bare", str(port)]) as process:
        try:
            wait_until(listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def raw_exchange(url, path):
    """``exchange(seq, y)`` over the SDK's socket and nothing more, for either server."""
    link = Stream(Transport(url, ""), path)

    def exchange(seq, y, deadline=None):
        ticket = link.post(json.dumps({"seq": seq, "y": y.tolist()}).encode())
        return link.collect(ticket, deadline or time.perf_counter() + 600)

    link.open()
    return exchange


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning", ws_per_message_deflate=False)
