"""What the docs and the workflow show."""

import re
import shlex
import shutil
import subprocess

import support
import yaml
from support import ROOT, blocks, environment, require

import shakeout.chaos
from shakeout.chaos import Experiment

GUIDE = (ROOT / "docs/experiments.md").read_text()
WORKFLOW = ROOT / "examples/github-actions/chaos.yml"


def run(line, folder):
    """A line that only starts Shakeout needs no shell, and so no fresh Python."""
    program, *words = shlex.split(line, comments=True)
    if program == "shakeout":
        return support.shakeout(*words, cwd=folder)
    plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "-p shakeout -p xdist"}
    ran = subprocess.run(
        line, shell=True, cwd=folder, env=environment(**plugins), capture_output=True, text=True
    )
    return support.Ran(ran.returncode, ran.stdout, ran.stderr)


def test_the_guides_files_and_commands_and_the_workflows_do_what_they_say(tmp_path):
    for name in ("experiments", "payouts"):
        shutil.copytree(ROOT / "examples" / name, tmp_path / "examples" / name)
    (tmp_path / "chaos").mkdir()
    files = re.findall(r"`(chaos/[\w.-]+)`:\n\n```\w+\n(.*?)```", GUIDE, re.S)
    assert len(files) == len(re.findall("```(?:python|yaml)", GUIDE)) > 0
    for name, text in files:
        (tmp_path / name).write_text(text)
    lines = "".join(blocks("docs/experiments.md", "sh")).splitlines()
    for job in yaml.safe_load(WORKFLOW.read_text())["jobs"].values():
        lines += [
            f"{s['run'].removeprefix('uv run ')} # exits 0" for s in job["steps"] if "run" in s
        ]
    printed = ""
    for line in lines:
        ran = run(line, tmp_path)
        printed += ran.stdout
        assert ran.code == int(re.search(r"# exits (\d)", line)[1]), (
            line,
            ran.stdout,
            ran.stderr,
        )
    assert blocks("docs/experiments.md", "text")[0] in printed


def test_the_workflow_passes_actionlint():
    require("actionlint")
    ran = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "")


def test_the_docs_name_every_public_name_key_and_reason():
    text = GUIDE + (ROOT / "docs/experiments-reference.md").read_text()
    source = "".join(path.read_text() for path in (ROOT / "src/shakeout/chaos").rglob("*.py"))
    reasons = re.findall(r'(?:misconfigured|unsafe|Refusal)\(\s*"(\w+)"', source)
    names = [*shakeout.chaos.__all__, *Experiment.known_keys(), *reasons]
    assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []
