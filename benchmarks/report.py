"""What the benchmarks share: timing, tables, and where the public records are."""

import os
import time
from pathlib import Path


def timed(call, repeats=3):
    """The least wall time of ``call`` in seconds, and its last result."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        best = min(best, time.perf_counter() - start)
    return best, result


def table(title, header, rows):
    """Print a Markdown table, with floats to three significant digits."""
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        cells = (f"{cell:,.0f}" if isinstance(cell, float) and abs(cell) >= 1000 else cell for cell in row)
        print(
            "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |",
            flush=True,
        )


def data_folder():
    """The folder named by ``EXCITE_BENCH_DATA``, holding ``records/`` and ``formats/``; None if unset."""
    folder = os.environ.get("EXCITE_BENCH_DATA")
    return Path(folder) if folder else None
