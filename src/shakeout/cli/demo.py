"""`shakeout demo`."""

from pathlib import Path
from typing import Annotated

import typer

from shakeout.base.cores import default_jobs
from shakeout.cli.common import FAILED, HELD, INTERRUPTED, AsJson
from shakeout.cli.explore import explore_and_save

_TRIALS = 300


def demo(
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Keep the agents and their findings here, to try things on."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Explore a bundled refund agent, then its repaired twin."""
    import tempfile

    from shakeout.base.documents import Document
    from shakeout.base.files import json_text
    from shakeout.demo import unpack
    from shakeout.explore.explain.result import ExploreResult
    from shakeout.explore.scenario.reading import scenario_in
    from shakeout.explore.search.lab import LabOptions
    from shakeout.explore.search.search import Bounds
    from shakeout.report.exploration import show_exploration
    from shakeout.report.style import console, say

    to = console(stderr=as_json)
    results: dict[str, ExploreResult] = {}
    introductions = {
        "hasty": (
            "A refund agent that passes its tests: it looks up an order, refunds it and sends an "
            "email."
        ),
        "repaired": "Its repaired twin, under the same faults, with warnings counted too.",
    }
    with tempfile.TemporaryDirectory(prefix="shakeout-demo-") as scratch:
        for name, introduction in introductions.items():
            say(to, f"{introduction}\n", "bold")
            path = unpack(name, (out or Path(scratch)) / name)
            saved = path.parent / "shakeout-out"
            options = LabOptions(jobs=default_jobs(), skip=[saved])
            result = results[name] = explore_and_save(
                scenario_in(Document(path)),
                options,
                Bounds(max_trials=_TRIALS),
                saved,
                strict=name == "repaired",
            )
            for finding in result.findings if out is None else ():
                finding.fixture = finding.log = None  # they are about to be deleted
                for trigger in finding.other_triggers:
                    trigger.fixture = None
            result.folder = result.folder if out else "."
            show_exploration(to, result, saved if out else None)
            to.print()
            if result.stopped_by == "interrupt":
                raise typer.Exit(INTERRUPTED)
    if out is None:
        say(
            to,
            "Keep these agents, with a replayable file for each finding:  shakeout demo --out demo",
        )
    say(to, "Try your own agent:  shakeout explore -- python agent.py")
    if as_json:
        print(
            json_text({"schemaVersion": 1} | {n: r.to_json() for n, r in results.items()}), end=""
        )
    as_promised = results["hasty"].status == "failed" and results["repaired"].status == "passed"
    raise typer.Exit(HELD if as_promised else FAILED)
