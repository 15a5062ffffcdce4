"""Runs each benchmark, or those named, in a process of its own. Exits 1 if a target is missed."""

import os
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
BENCHMARKS = (
    "explorer",
    "verdicts",
    "mutation",
    "hooks",
    "guards",
    "goals",
    "flaky",
    "heal",
    "heal_outages",
)


def main() -> int:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    # They start their database servers as the tests do.
    environment = os.environ | {"PYTHONPATH": str(HERE.parent / "tests")}
    missed = []
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, HERE / f"{name}.py"], env=environment).returncode:
            missed.append(name)
    print(f"\nMissed a target: {', '.join(missed)}" if missed else "\nEvery target was met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
