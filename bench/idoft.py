"""How many of IDoFT's order-dependent and non-idempotent tests get a verified patch with no model.

    python bench/idoft.py py-data.csv OUT PROJECT...

Each PROJECT is a folder that you have checked out at IDoFT's commit, named as its repository is,
with its virtual environment beside it in PROJECT.venv. This runs other people's code, so give it no
network. A test that already has a result in OUT is not run again.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from plain_orders import TURNED
from targets import judge

CATEGORIES = ("OD", "OD-Vic", "OD-Brit", "NIO")
FLAGS = ("--iterations=3", "--verify-iterations=30", "--seed-budget=1s", "--autonomous", "--json")
NOT_REPRODUCED = "not reproduced"


def listed_tests(table: Path, project: Path) -> list[str]:
    with table.open(encoding="utf-8") as file:
        rows = [row for row in csv.reader(file) if row[3] in CATEGORIES]
    return list(dict.fromkeys(row[2] for row in rows if row[0].split("/")[4] == project.name))


def environment(project: Path) -> dict[str, str]:
    usual = {name: value for name, value in os.environ.items() if name != "SHAKEOUT_MODEL"}
    return usual | {"PATH": f"{project}.venv/bin{os.pathsep}{os.environ['PATH']}"}


def reproduces(project: Path, test: str) -> bool:
    """Whether plain pytest gives it both outcomes."""
    with tempfile.TemporaryDirectory() as home:
        copy = shutil.copytree(project, Path(home, project.name), symlinks=True)
        plugins = Path(home, "plugins")
        plugins.mkdir()
        shutil.copy(Path(__file__).with_name("plain_orders.py"), plugins)
        paths = os.pathsep.join(map(str, (copy, copy / "src", plugins)))
        env = environment(project) | {"PYTHONPATH": paths, "TMPDIR": home}

        def run(*words: str) -> int:
            return subprocess.run(words, cwd=copy, env=env, capture_output=True).returncode

        run("sh", "-c", "git init && git add --all --force")
        alone = run("pytest", test)
        if alone not in (0, 1):  # it neither passed nor failed
            return False
        if run("pytest", test) != alone:
            return True
        run("sh", "-c", "git checkout . && git clean -fdx")
        flags = ["--fails-alone"] if alone else []
        return run("pytest", "-p", "plain_orders", f"--turn={test}", *flags) == TURNED


def status_of(project: Path, test: str, out: Path) -> str:
    path = out / project.name / f"{test.replace('/', '_')}.json"
    if not path.exists():
        result = {"status": NOT_REPRODUCED}
        if reproduces(project, test):
            command = [sys.executable, "-m", "shakeout", "investigate", test, *FLAGS]
            ran = subprocess.run(
                [*command, "--out", path.parent],
                cwd=project,
                env=environment(project),
                capture_output=True,
                text=True,
            )
            error = {"status": "error", "reason": ran.stderr[-2000:]}
            result = json.loads(ran.stdout)["results"][0] if ran.stdout else error
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return str(json.loads(path.read_text())["status"])


def main() -> int:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    table, out, *projects = (Path(each).resolve() for each in sys.argv[1:])
    total: Counter[str] = Counter()
    for project in projects:
        statuses = Counter(status_of(project, test, out) for test in listed_tests(table, project))
        print(f"{project.name:<32}{dict(statuses)}", flush=True)
        total += statuses
    share = total["verified"] / max(1, total.total() - total[NOT_REPRODUCED])
    return judge(("Reproducing tests that get a verified patch", share, ">=", 0.7))


if __name__ == "__main__":
    sys.exit(main())
