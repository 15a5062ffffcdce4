"""The manual as a whole. A capability's own page is run by that capability's tests."""

import re
import shlex
import shutil
import subprocess

import pytest
import typer.main
from support import ROOT, blocks, environment, shakeout

from shakeout.cli.main import app
from shakeout.explore.faults import CATALOGUE
from shakeout.explore.judge.oracles import ORACLES
from shakeout.explore.scenario.settings import Settings

PAGES = [*ROOT.glob("*.md"), ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_lines(block, folder):
    """Runs each line, checks the exit code in its comment, and returns where it ends up."""
    shown = ""
    for line in block.splitlines():
        if line.startswith("cd "):
            folder /= line[3:]
            continue
        done = subprocess.run(
            line, shell=True, cwd=folder, env=environment(), capture_output=True, text=True
        )
        expected = re.search(r"# exits (\d)|$", line)[1] or 0
        assert done.returncode == int(expected), (line, done.stdout, done.stderr)
        shown += done.stdout
    return folder, shown


def unprinted(block, output):
    return [line for line in block.splitlines(keepends=True) if line not in output]


def test_the_tutorial_finds_fixes_and_keeps_fixed(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    folder, shown = tmp_path, ""
    for kind, block in blocks("docs/tutorial.md"):
        lines = block.splitlines(keepends=True)
        if kind == "sh":
            folder, shown = run_lines(block, folder)
        elif kind == "text":
            assert unprinted(block, shown) == [], shown
        elif kind == "diff":
            old, new = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
            source = (folder / "openai_loop.py").read_text()
            assert source.count(old) == 1
            (folder / "openai_loop.py").write_text(source.replace(old, new))
    assert re.search(r"\d+ passed", shown)
    unguarded = "cp ../examples/refunds/openai_loop.py .\npytest -x tests  # exits 1"
    assert "duplicate-effect" in run_lines(unguarded, folder)[1]


def test_the_readmes_commands_work_on_a_careless_agent(project):
    project.agent((ROOT / "src/shakeout/demo/hasty.py").read_text())
    (commands,) = (each for each in blocks("README.md", "sh") if "shakeout init" in each)
    (scenario,) = blocks("docs/getting-started.md", "yaml")
    lines = [line.partition("#")[0].split()[1:] for line in commands.splitlines()]
    (project.folder / "shakeout.yaml").unlink()
    lines[0][1:1] = ["--max-trials", 40]
    ran = [shakeout(*each, cwd=project.folder) for each in lines]
    assert [each.code for each in ran] == [1, 1, 0]
    assert unprinted(blocks("docs/getting-started.md", "text")[0], ran[0].stdout) == []
    project.write("shakeout.yaml", scenario)
    assert project.glance().json["problem"] is None


def test_a_fault_and_an_oracle_can_be_added_as_contributing_says(project, tmp_path, monkeypatch):
    def insert(name, after, text):
        path = tmp_path / "src/shakeout/explore" / name
        assert path.read_text().count(after) == 1
        path.write_text(path.read_text().replace(after, after + text))

    fault, oracle = blocks("CONTRIBUTING.md", "python")
    shutil.copytree(ROOT / "src", tmp_path / "src")
    insert("faults/service.py", "SERVICE_FAULTS = (\n", f"{fault},")
    (tmp_path / "src/shakeout/explore/judge/oracles/chatty.py").write_text(oracle)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"))
    project.broken("""
        def call(self, function):
            try:
                return super().call(function)
            except ValueError:
                [self.read_stream({"content": ""}) for self.messages in [self.messages[:1]] * 12]
                raise
    """)
    finding = project.explore("--max-trials", 20).finding("chatty", "garbage")
    assert finding["faults"][0]["variant"] == "idle"
    assert shakeout("run", finding["fixture"]).code == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_flag_and_link_exists(page):
    text = page.read_text()
    for line in re.findall(r"(?:^|\$ |`|run: |uv run )shakeout ([a-z][^`#&|\n]*)", text, re.M):
        command, words = typer.main.get_command(app), shlex.split(line.partition(" -- ")[0])
        while hasattr(command, "commands") and words and words[0] != "…":
            command = command.commands[words.pop(0)]
        flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", " ".join(words))) <= {*flags, "--help"}, line
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if page.name not in readme] == []


def test_the_yaml_in_the_docs_is_valid(tmp_path):
    shown = [block for page in PAGES for block in blocks(page, "yaml")]
    folder = tmp_path / "out/chaos/layer"
    folder.mkdir(parents=True)
    (tmp_path / "shakeout.yaml").write_text("command: python agent.py")
    for index, block in enumerate(shown):
        (folder / f"{index}.yaml").write_text(block)
    ran = shakeout("validate", folder)
    assert (ran.code, ran.stdout.count("a valid")) == (0, len(shown)), ran.stderr


def test_the_docs_name_every_fault_oracle_and_scenario_key():
    text = "".join(page.read_text() for page in PAGES)
    names = {
        *ORACLES,
        *Settings.known_keys(),
        *(n for f in CATALOGUE for n in (f.kind, f.variant) if n),
    }
    assert [name for name in names if f"`{name}" not in text] == []
