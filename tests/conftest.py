"""Fixtures that start real processes. The shared ones start once for each test process."""

import contextlib
import itertools
import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

import pytest  # noqa: E402

from tests.support.servers import RedisServer, Server  # noqa: E402


def _need_redis():
    if not RedisServer.installed:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A shared server on SQLite, with one job worker and no token. Other tests' data are in it too."""
    with Server(tmp_path_factory.mktemp("server")) as started:
        yield started


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture(scope="session")
def guarded_server(tmp_path_factory):
    """A shared server whose tokens are "full-secret" and "read-secret"."""
    with Server(tmp_path_factory.mktemp("guarded"), token="full-secret", read_token="read-secret") as started:
        yield started


@pytest.fixture
def start_server(tmp_path):
    """Start a server of this test's own, with the options of ``excite serve`` as keywords."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Server(tmp_path / f"server{next(numbers)}", **options))


@pytest.fixture
def start_redis(tmp_path):
    """Start an empty Redis of this test's own, with its settings as keywords."""
    _need_redis()
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda **config: stack.enter_context(RedisServer(tmp_path / f"redis{next(numbers)}", **config))


@pytest.fixture
def redis_server(start_redis):
    return start_redis()
