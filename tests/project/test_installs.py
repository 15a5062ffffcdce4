"""Shakeout as users get it: built, and installed outside the checkout with no extra."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, blocks, require

pytestmark = pytest.mark.xdist_group("installs")
UV = os.environ.get("UV", "uv")


def uv(*arguments, cwd=ROOT):
    require(UV)
    return subprocess.run(
        [UV, "--quiet", *map(str, arguments)], cwd=cwd, check=True, stdout=subprocess.PIPE
    ).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--out-dir", folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """Runs the `shakeout` of a new environment, which holds the base dependencies alone."""
    home = tmp_path_factory.mktemp("base")
    (home / "pins.txt").write_bytes(uv("export", "--frozen", "--no-emit-project", "--no-hashes"))
    uv("venv", "--python", sys.executable, "env", cwd=home)
    uv("pip", "install", "--python", "env", "--constraint", "pins.txt", wheel, cwd=home)

    def run(*arguments, cwd):
        return subprocess.run(
            [home / "env/bin/shakeout", *arguments],
            cwd=cwd,
            env={"PATH": f"{home / 'env/bin'}{os.pathsep}{os.defpath}"},
            capture_output=True,
            text=True,
            timeout=900,
        )

    return run


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = (each for each in (ROOT / "src").rglob("*") if each.is_file())
    expected = {str(each.relative_to(ROOT / "src")) for each in files if each.suffix != ".pyc"}
    with zipfile.ZipFile(wheel) as archive:
        assert expected - set(archive.namelist()) == set()


def test_demo_shows_a_double_refund_and_then_a_pass(installed, tmp_path):
    ran = installed("demo", "--out", "demo", cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    shown = ran.stdout
    assert shown.index("duplicate-effect") < shown.index("Failed:") < shown.index("Passed:")
    replayed = installed("run", "demo/hasty/shakeout-out", cwd=tmp_path)
    assert replayed.returncode == 1
    finding, replay, _ = blocks("docs/explore.md", "text")
    assert finding in shown.replace("demo/hasty/", "")  # the guide works inside that folder
    assert replay in replayed.stdout
    shutil.copy(tmp_path / "demo/repaired/agent.py", tmp_path / "demo/hasty")
    assert installed("run", "demo/hasty/shakeout-out", cwd=tmp_path).returncode == 0
    assert "has been changed" in installed("demo", "--out", "demo", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("explore --scheduler tcp://127.0.0.1:1 -- python", "cluster"),
        ("goal status", "goals"),
        ("goal campaigns", "goals"),
        ("heal drill", "heal"),
        ("heal serve --upstream http://127.0.0.1:1", "heal"),
        ("investigate --model openai:any test_it.py::test_it", "models"),
    ],
)
def test_a_missing_extra_is_answered_with_the_install_command(installed, tmp_path, command, extra):
    (tmp_path / "test_it.py").write_text("def test_it(): assert False")
    ran = installed(*command.split(), cwd=tmp_path)
    assert (ran.returncode, "Traceback" in ran.stderr) == (2, False), ran.stderr
    assert f"pip install '.[{extra}]'" in ran.stderr
