"""Oracles: pure functions of a trial's log and the clean runs'. Each module here is one."""

import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, field

from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Cause, Doubt, Harm, Oracle
from shakeout.explore.log.events import Checked
from shakeout.explore.log.log import Log

_ALL: list[Oracle] = [
    importlib.import_module(f"{__name__}.{each.name}").ORACLE
    for each in pkgutil.iter_modules(__path__)
]
ORACLES = {each.name: each for each in sorted(_ALL, key=lambda each: (each.gravity, each.name))}


@dataclass
class Judgement:
    run: Comparison
    harms: list[tuple[Oracle, Harm]] = field(default_factory=list)
    doubts: list[tuple[Oracle, Doubt]] = field(default_factory=list)
    crashes: dict[str, str] = field(default_factory=dict)  # why an oracle could not decide

    @property
    def primary_harms(self) -> list[tuple[Oracle, Harm]]:
        return [(oracle, harm) for oracle, harm in self.harms if not harm.is_secondary]

    def harms_of(self, oracle: str) -> list[Harm]:
        return [harm for each, harm in self.harms if each.name == oracle]


def judge(log: Log, baseline: Baseline) -> Judgement:
    checks = [each for each in log.of(Checked) if each.oracle]
    judgement = Judgement(Comparison(log, baseline))
    judgement.crashes = {str(each.oracle): each.undecided for each in checks if each.undecided}
    for oracle in (*map(_users_oracle, checks), *ORACLES.values()):
        try:
            for verdict in oracle.rule(judgement.run):
                if isinstance(verdict, Harm):
                    judgement.harms.append((oracle, verdict))
                # What a rash model brings about says nothing of what the agent's author intends.
                elif log.schedule.reaction == "admit" and not log.further_messages:
                    judgement.doubts.append((oracle, verdict))
        except Exception as error:
            judgement.crashes[oracle.name] = f"the oracle `{oracle.name}` crashed: {error!r}"
    return judgement


def _users_oracle(check: Checked) -> Oracle:
    """It was asked as the trial ended, while the folder and the databases still stood."""

    def rule(run: Comparison) -> Iterator[Harm]:
        if check.harm:
            cause = Cause(f"Your oracle {check.oracle} fails", "See what your oracle checks.")
            yield Harm(cause, check.harm, next(reversed(run.log.struck), None), effect=None)

    return Oracle(str(check.oracle), rule, gravity=0)
