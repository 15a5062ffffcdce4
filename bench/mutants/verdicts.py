"""What Shakeout makes of a mutant, by its command line and its JSON alone."""

import json
import subprocess
import sys
from pathlib import Path

OF_DEFECTS = ("found", "warned", "questioned", "inconclusive", "missed")
OF_THE_HARMLESS = ("passed", "warned", "questioned", "inconclusive", "falsely failed")


def explore(folder: Path) -> dict:
    command = [sys.executable, "-m", "shakeout", "explore", "--depth", "1", "--jobs", "1", "--json"]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if ran.returncode not in (0, 1, 3) or not ran.stdout:
        raise RuntimeError(f"shakeout explore exited {ran.returncode} in {folder}:\n{ran.stderr}")
    return json.loads(ran.stdout)


def signals(result: dict) -> set[tuple]:
    """What a result brings to its reader's attention, in a form that two results can share."""
    findings = {
        ("warned" if each["assumes"] else "found", each["oracle"], each.get("effect"))
        for each in result["findings"]
    }
    return findings | {("questioned", each["about"]) for each in result["questions"]}


def verdict(result: dict, careful: dict, *, harmful: bool) -> str:
    """A defect gets no credit for what is also said of the careful agent."""
    said = signals(result) - (signals(careful) if harmful else set())
    kinds = {kind for kind, *_ in said}
    if "found" in kinds:
        return "found" if harmful else "falsely failed"
    if result["status"] == "inconclusive":
        return "inconclusive"
    silence = "missed" if harmful else "passed"
    return next((kind for kind in ("warned", "questioned") if kind in kinds), silence)


def describe(finding: dict) -> str:
    faults = ", ".join(f"{each['kind']} at {each['at']}" for each in finding["faults"])
    return f"{finding['oracle']}: {finding['message']} ({faults})"


def remarks(result: dict) -> list[str]:
    said = [describe(each) for each in result["findings"]]
    said += [each["question"] for each in result["questions"]]
    said += [f"unknown: {each['reason']}" for each in result["unknown"][:1]]
    return said + ([result["problem"]["message"]] if result["problem"] else [])
