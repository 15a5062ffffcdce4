"""One run of a user's own goal, in the isolated process. Its order is replaced by its outcome."""

import asyncio
import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from shakeout.chaos import Experiment, Host, Revisions, RunContext, Verdict, run_experiment_async
from shakeout.goals.campaigns.own_goal import OwnGoal
from shakeout.goals.campaigns.own_oracles import OWN_ORACLES
from shakeout.goals.campaigns.own_plan import RECLAIM


def _outcome(drill: OwnGoal, experiment: Experiment | None, revisions: Revisions) -> object:
    if experiment is None:
        drill.play()
        return drill.as_clean_run()

    def judge(oracle: Any, context: RunContext) -> Verdict:
        return oracle(drill, context.params)  # type: ignore[no-any-return]

    drill.loses_workers = experiment.id == RECLAIM
    host = Host(
        adapters=[drill.faults, drill.answers],
        exercise=lambda _: drill.play(),
        oracles={name: partial(judge, oracle) for name, oracle in OWN_ORACLES.items()},
    )
    return asyncio.run(run_experiment_async(experiment, host, tier="pr", revisions=revisions))


def main(order: Path) -> None:
    spec, clean, experiment, revisions = pickle.loads(order.read_bytes())
    order.unlink()
    drill = OwnGoal(f"{tempfile.mkdtemp()}/goals.db", spec, Path.cwd(), clean)
    try:
        order.write_bytes(pickle.dumps(_outcome(drill, experiment, revisions)))
    finally:
        drill.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
