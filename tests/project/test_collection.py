"""Every test file in the repository is one that the suite runs."""

import ast
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from support import ROOT

# Tests under these are input for our own tools, and some of them fail on purpose.
SPECIMENS = ("examples/", "tests/samples/")
NAMED_AS_A_TEST = re.compile(r"test_.*|.*_tests?|tests")


def is_test_file(path):
    if NAMED_AS_A_TEST.fullmatch(path.stem):
        return True
    return any(
        isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef) and each.name.startswith("test_")
        for node in ast.parse(path.read_bytes()).body
        for each in (node.body if isinstance(node, ast.ClassDef) else [node])
    )


def python_files(root):
    for folder, folders, names in os.walk(root):
        folders[:] = [e for e in folders if not e.startswith(".") and e != "node_modules"]
        yield from (Path(folder, name) for name in names if name.endswith(".py"))


@cache
def collected(root):
    """Asks a pytest of its own, since this one may have been given only some of the files."""
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider"]
    listing = subprocess.run(
        [*command, "-m", "soak or not soak"], cwd=root, capture_output=True, text=True, timeout=900
    )
    files = {line.partition("::")[0] for line in listing.stdout.splitlines() if "::" in line}
    assert files, listing.stdout + listing.stderr
    return files


def uncollected(root):
    names = {path.relative_to(root).as_posix(): path for path in python_files(root)}
    return sorted(
        name
        for name, path in names.items()
        if name not in collected(root) and not name.startswith(SPECIMENS) and is_test_file(path)
    )


def test_every_test_file_is_collected():
    assert uncollected(ROOT) == []
    # Our own plugin takes a stored experiment for a test, unless pytest is kept out of its folder.
    assert [name for name in collected(ROOT) if name.startswith(SPECIMENS)] == []


def test_each_way_of_being_left_out_is_caught(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    a_test = "def test_it():\n    assert True\n"
    left_out = {
        "src/test_beside_the_code.py": a_test,
        "tests/build/test_in_a_skipped_folder.py": a_test,
        "tests/misnamed.py": a_test,
        "tests/test_ignored.py": a_test,
        "tests/test_with_no_test.py": "def check_it():\n    assert True\n",
    }
    others = {
        "pytest.ini": "[pytest]\ntestpaths = tests\n",
        "tests/conftest.py": "collect_ignore = ['test_ignored.py']\n",
        "tests/helper.py": "def make():\n    return 1\n",
        "tests/test_fine.py": a_test,
    }
    for name, text in (left_out | others).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert uncollected(tmp_path) == sorted(left_out)
