"""Kill -9 at random moments, under 20 streaming rigs and running jobs. --full kills 100 times, not 10."""

import sys
import tempfile
from pathlib import Path

from benchmarks.report import table
from tests.support.faults import fault_run
from tests.support.servers import RedisServer


def main():
    rounds, rows = 10 if "--full" in sys.argv else 1, []
    for name, kills in (("SQLite", rounds), ("Redis", 9 * rounds)):
        if name == "Redis" and not RedisServer.installed:
            print("redis-server is not installed, so Redis is skipped.")
            continue
        with tempfile.TemporaryDirectory() as folder:
            audit = fault_run(Path(folder), redis=name == "Redis", kills=kills, rigs=20)
        listed = [", ".join(f"{n} {what}" for what, n in each.items()) for each in (audit.kills, audit.jobs)]
        rows.append([name, listed[0], f"{audit.answered:,}", audit.wrong, listed[1]])
    table("Random kills", ["Store", "Killed", "Samples answered", "Lost or doubled", "Jobs"], rows)


if __name__ == "__main__":
    main()
