"""Speed never changes a verdict: the default search finds what `--exhaustive --cold` finds.

`MORE_SCENARIOS=FOLDER` adds the scenarios of that folder.
"""

import os
from pathlib import Path

import pytest
import yaml
from explore.recorded import CASES
from support import ROOT, shakeout

pytestmark = pytest.mark.soak
EXAMPLES = [
    *sorted(ROOT.glob("examples/refunds/*.yaml")),
    *sorted(ROOT.glob("examples/guarded/*/shakeout.yaml")),
    *(ROOT / f"examples/{each}.yaml" for each in ("ledger/planted", "ledger/repaired")),
    *(ROOT / f"examples/{each}.yaml" for each in ("mcp/http", "mcp/stdio")),
]
MORE = sorted(Path(folder).glob("*.yaml")) if (folder := os.getenv("MORE_SCENARIOS")) else []


def verdict_of(scenario, out, *flags, env=None):
    usual = ("--depth", 1, "--json", "--out", out)
    result = shakeout("explore", scenario, *usual, *flags, env=env, timeout=7200).json
    assert result["problem"] or result["forked"] == (not flags)
    return (
        result["status"],
        [(each["oracle"], each["faults"], each["message"]) for each in result["findings"]],
        [each["about"] for each in result["questions"]],
    )


def assert_same_verdict(scenario, home, env=None):
    slow = verdict_of(scenario, home / "slow", "--cold", "--exhaustive", env=env)
    assert verdict_of(scenario, home / "fast", env=env) == slow


@pytest.mark.parametrize("scenario", EXAMPLES + MORE, ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_on_a_scenario(tmp_path, scenario):
    assert_same_verdict(scenario, tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_on_an_agent_whose_logs_test_the_judge(tmp_path, name):
    folder = tmp_path / "project"
    folder.mkdir()
    CASES[name].write_to(folder)
    (folder / "shakeout.yaml").write_text(yaml.safe_dump(CASES[name].document))
    assert_same_verdict(folder / "shakeout.yaml", tmp_path, CASES[name].environment)
