"""How long things take to start. --full adds a first start, which compiles."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report import table, timed
from tests.support.servers import Server, environment, run_excite

FIRST_STEP = """import excite
config = {"dt": 1, "inputs": [{"name": "u", "min": -1, "max": 1}], "outputs": [{"name": "y"}]}
excite.local(config).step([0])"""


def python(code):
    return timed(lambda: subprocess.run([sys.executable, "-c", code], env=environment(), check=True))[0]


def serving(folder, **env):
    server = Server(folder, env=env)
    seconds, _ = timed(server.start, 1)
    server.stop()
    return seconds


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [
            ["python, doing nothing", python("")],
            ["excite --help", timed(lambda: run_excite("--help", check=True))[0]],
            ["import numpy, pydantic.main", python("import numpy, pydantic.main")],
            ["import excite", python("import excite")],
            ["import numba, scipy.linalg, fastapi", python("import numba, scipy.linalg, fastapi")],
            ["excite.local, to its first step", python(FIRST_STEP)],
            ["excite serve, until ready", min(serving(folder / "warm") for _ in range(2))],
            ["excite demo", timed(lambda: run_excite("demo", check=True), 1)[0]],
        ]
        if "--full" in sys.argv:
            rows.append(
                ["excite serve, first start", serving(folder / "cold", NUMBA_CACHE_DIR=str(folder / "nb"))]
            )
    table("Start-up", ["What", "Seconds"], rows)


if __name__ == "__main__":
    main()
