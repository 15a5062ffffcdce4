"""A seeded part of bench/mutation.py, where a ledger and not our oracles says what does harm."""

import re
import subprocess
import sys

import pytest
from support import ROOT


def mutation(tmp_path, *arguments):
    command = [sys.executable, ROOT / "bench/mutation.py", "--jobs", "1", "--verbose"]
    ran = subprocess.run(
        [*command, "--cache", tmp_path, *arguments], capture_output=True, text=True, timeout=900
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.mark.parametrize("style", ["loop", "clerk", "saga"])
def test_a_seeded_defect_is_noticed_and_a_seeded_rewrite_passes(style, tmp_path):
    output = mutation(tmp_path, style, "--sample", "1", "--seed", "0")
    verdicts = re.findall(rf"^{style}/\S+: (.+)$", output, re.MULTILINE)
    assert len(verdicts) == 2, output
    assert verdicts.count("passed") == 1, output


def test_the_ledger_tells_defects_from_equivalent_and_broken_mutants(tmp_path):
    expected = {
        "saga/careful": ("careful", "no harm"),
        "saga/drop-key-2": ("defect", "held the money twice (lost-reply at POST /holds)"),
        "saga/widen-except-3": ("defect", "mailed more than once (lost-reply at POST /emails)"),
        "saga/swap-order-1": ("equivalent", "no harm"),
        "saga/drop-step-1": ("broken", "mailed without a payment (no fault)"),
    }
    output = mutation(tmp_path, *expected, "--truth-only")
    told = re.findall(r"^(saga/\S+): (\w+)$.*?Ledger: (.*?)$", output, re.MULTILINE | re.DOTALL)
    assert {name: (group, harm) for name, group, harm in told} == expected
