"""Real processes for tests and benchmarks: Excite's server and Redis, on free loopback ports."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import redis

from excite.transport import Transport

EXCITE = [sys.executable, "-m", "excite_service"]


def environment(**variables):
    """This process's environment, without its own Excite settings."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("EXCITE_")}
    return (
        kept | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "EXCITE_JOB_NICENESS": "0"} | variables
    )


def run_excite(*arguments, env=None, timeout=240, **options):
    """Run the command line to its end, and return the ``CompletedProcess`` with its text."""
    command = [*EXCITE, *map(str, arguments)]
    env = environment(**(env or {}))
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout, **options)


def wait_until(condition, seconds=120):
    """Poll until ``condition()`` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _flags(options):
    for key, value in options.items():
        yield f"--{key.replace('_', '-')}"
        if value is not True:
            yield str(value)


class _Process:
    """A child that can be killed and started again. Its output goes to a file in its folder."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.process = None

    def _launch(self, command, env, ready, **options):
        with open(self.folder / "output.txt", "w") as output:
            self.process = subprocess.Popen(command, env=env, stdout=output, stderr=output, **options)
        try:
            wait_until(lambda: self.process.poll() is not None or ready(), 280)
            assert self.process.poll() is None, self.output()
        except BaseException:
            self.kill()
            raise

    @property
    def pid(self):
        return self.process.pid

    def output(self):
        return (self.folder / "output.txt").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class Server(_Process):
    """``excite serve``, with options as keywords. It keeps its port and data when started again."""

    def __init__(self, folder, *, env=None, port=0, **options):
        super().__init__(folder)
        self.data = self.folder / "data"
        self.port, self.env, self.options = port, env or {}, options

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self, **popen):
        command = [*EXCITE, "serve", "--port", str(self.port), "--data", str(self.data)]
        command += _flags(self.options)
        self._launch(command, environment(**self.env), self._announced_port, **popen)
        self.port = self._announced_port()
        self.http = Transport(self.url, self.options.get("token", ""), timeout=240)
        return self

    def _announced_port(self):
        found = re.search(r"ready at http://\S+:(\d+)\n", self.output())
        return found and int(found[1])

    def client(self, **options):
        import excite

        return excite.Client(self.url, **{"token": self.options.get("token", ""), "timeout": 240} | options)


class Worker(_Process):
    """``excite worker``, with options as keywords."""

    def __init__(self, folder, redis_url, env=None, **options):
        super().__init__(folder)
        self.env, self.options = env or {}, {"redis": redis_url, **options}

    def start(self):
        self._launch([*EXCITE, "worker", *_flags(self.options)], environment(**self.env), lambda: True)
        return self


class RedisServer(_Process):
    """``redis-server``, set up as Excite requires unless keywords say otherwise."""

    installed = shutil.which("redis-server") is not None

    def __init__(self, folder, **settings):
        super().__init__(folder)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.settings = {"appendonly": "yes", "appendfsync": "always", "save": ""} | settings

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.folder)]
        command += _flags(self.settings)
        self._launch(command, None, lambda: "Ready to accept connections" in self.output())
        return self

    def connect(self):
        return redis.Redis.from_url(self.url)
