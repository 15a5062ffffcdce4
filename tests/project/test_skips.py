"""A missing program costs a developer one line, and fails CI."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT, environment


@pytest.mark.parametrize(("ci", "code"), [("", 0), ("true", 1)])
def test_a_skip_fails_only_under_ci(tmp_path, ci, code):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text("import support\ndef test(): support.require('no-such')")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-rs"],
        cwd=tmp_path,
        env=environment(CI=ci, PYTHONPATH=str(ROOT / "tests"), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == code
    assert "no-such is not installed" in done.stdout
