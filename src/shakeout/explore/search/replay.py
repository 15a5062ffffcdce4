"""A saved finding as a host of the experiment runner, played against the real agent."""

import re
from dataclasses import replace

from shakeout.base.errors import suggest
from shakeout.chaos import (
    Host,
    Injection,
    RunContext,
    Verdict,
)
from shakeout.chaos.errors import ChaosSteadyStateError
from shakeout.explore.explain.result import fault_json
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles import ORACLES, oracle_named
from shakeout.explore.log.history import History
from shakeout.explore.log.schedule import Fault, Schedule
from shakeout.explore.search.lab import CleanRunFailed, Lab
from shakeout.explore.search.saved_findings import ADAPTER, SavedFinding
from shakeout.explore.standin.model import ADMISSION


def replay_host(lab: Lab, finding: SavedFinding) -> Host:
    return _Replay(lab, finding).host()


class _Replay:
    """The adapter, exercise and oracles for one saved finding."""

    name = ADAPTER
    _baseline: Baseline
    _history: History | None = None

    def __init__(self, lab: Lab, finding: SavedFinding) -> None:
        self._lab = lab
        self._finding = finding
        self._armed, self._seed = Schedule(), ""

    def host(self) -> Host:
        names = (*ORACLES, *(each.name for each in self._finding.scenario.settings.oracles))
        return Host(
            adapters=[self],
            oracles=dict.fromkeys(names, self._judge),
            exercise=self._exercise,
            steady_state=self._run_clean,
        )

    async def _run_clean(self, context: RunContext) -> None:
        if context.observing:
            return
        try:
            self._baseline = await self._lab.prepare()
        except CleanRunFailed as failure:
            raise ChaosSteadyStateError(
                f"The clean run failed: {failure}\n{failure.output}".strip()
            ) from None

    async def inject(self, context: RunContext) -> Injection:
        self._armed, self._seed = self._finding.schedule, context.experiment.seed
        return Injection(details={"faults": [fault_json(each) for each in self._armed.faults]})

    async def cancel(self, context: RunContext) -> None:
        self._armed = Schedule()

    async def clean_up(self, snapshot: None, context: RunContext) -> None:
        await self.cancel(context)

    async def nightly_because(self, context: RunContext) -> str | None:
        services = self._finding.scenario.settings.services
        for fault in self._finding.schedule.faults:
            if (service := services.get(fault.site.service)) and service.url:
                return f"it disturbs requests to the real service {fault.site.service}"
        return None

    async def verify(self, snapshot: None, context: RunContext) -> bool | str:
        for fault in self._unfired():
            if not self._was_avoided(fault):
                return f"`{fault.kind}` never fired at {fault.site}: {self._why_unfired(fault)}"
        return True

    async def _exercise(self) -> None:
        self._history = await self._lab.run(self._armed, seed=self._seed)

    async def _judge(self, context: RunContext) -> Verdict:
        entry, history = context.oracle, self._history
        assert entry is not None
        if history is None:
            return Verdict("inconclusive", "a saved finding has nothing to observe without a run")
        oracle = oracle_named(entry.name)
        if harm := oracle.find_harm(history, self._baseline):
            return Verdict("failed", harm)
        if entry.name in history.undecided:
            return Verdict("inconclusive", history.undecided[entry.name])
        stop, baseline = history.stop, self._baseline
        if stop and not (entry.name == "hang" and stop.cause == "bounded-wait"):
            return Verdict("inconclusive", f"the run was cut short: {stop.detail}")
        if entry.name in ("duplicate-effect", "false-success") and not (
            baseline.required or baseline.presumed
        ):
            return Verdict("inconclusive", "the clean run has no effect to judge")
        avoided = "".join(f"; the agent no longer gets as far as {f.site}" for f in self._unfired())
        return Verdict("passed", f"no harm under the fault{avoided}")

    def _unfired(self) -> list[Fault]:
        fired = self._history.fired if self._history else ()
        return [each for each in self._finding.schedule.faults if each not in fired]

    def _was_avoided(self, fault: Fault) -> bool:
        """Whether the agent now stops, after an earlier fault, short of this real place."""
        history = self._history
        if history is None or self._finding.schedule.faults[0] not in history.fired:
            return False
        if any(each.site == fault.site for each in history.exchanges):
            return False
        first_attempt = replace(
            fault.site,
            at=re.sub("^the reply that retries", "the reply that calls", fault.site.at),
            occurrence=1,
        )
        return fault.site.at == ADMISSION or first_attempt in self._baseline.sites

    def _why_unfired(self, fault: Fault) -> str:
        reached = [each.site for each in self._history.exchanges] if self._history else []
        if fault.site in reached:
            return "it does not suit that call any more"
        places = [site.at for site in reached if site.service == fault.site.service]
        if fault.site.at in places:
            return "the run did not get there that often"
        for site in reached:
            if site.at == fault.site.at and site.service:
                return f"that call needs `service: {site.service}`"
        return f"the run has no such call; {suggest(fault.site.at, places)}"
