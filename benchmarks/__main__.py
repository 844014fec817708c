"""Run every benchmark, or those named, each in a process of its own and one at a time."""

import os
import subprocess
import sys
from pathlib import Path


def main():
    scripts = Path(__file__).parent.glob("[!_]*.py")
    flags = [word for word in sys.argv[1:] if word.startswith("-")]
    names = [word for word in sys.argv[1:] if word not in flags]
    names = names or sorted(path.stem for path in scripts if "__main__" in path.read_text("utf-8"))
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    failed = []
    for name in names:
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *flags], env=one_thread).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
