"""A saved finding as a host of the experiment runner, played against the real agent."""

from dataclasses import replace

from shakeout.base.errors import suggest
from shakeout.chaos import (
    EvidenceItem,
    Experiment,
    Host,
    Injection,
    RunContext,
    Verdict,
)
from shakeout.chaos.errors import ChaosSteadyStateError
from shakeout.explore.explain.story import blamed_lines
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.files import without_files
from shakeout.explore.judge.oracles import ORACLES, Judgement, judge
from shakeout.explore.judge.verdicts import Doubt
from shakeout.explore.log.events import RejectedCall
from shakeout.explore.log.log import Log
from shakeout.explore.log.marks import for_readers
from shakeout.explore.log.places import Place, ReplyPlace
from shakeout.explore.log.schedule import Fault, Schedule, fault_json
from shakeout.explore.search.clean_runs import CleanRunFailed, is_rejected
from shakeout.explore.search.lab import Lab
from shakeout.explore.search.saved_findings import ADAPTER, SavedFinding


def replay_host(lab: Lab, finding: SavedFinding) -> Host:
    return _Replay(lab, finding).host()


class _Replay:
    """The adapter, exercise and oracles for one saved finding."""

    name = ADAPTER
    _baseline: Baseline
    _log: Log | None = None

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
            baseline = self._baseline = await self._lab.prepare()
            if not self._finding.sees_files:
                first, second = map(without_files, baseline.recorded)
                self._baseline = Baseline(first, second, baseline.terms, baseline.further)
            if self._finding.schedule.faults and is_rejected(baseline.log, baseline.terms):
                reason = baseline.log.of(RejectedCall)[0].reason
                raise CleanRunFailed(f"the provider rejects a request: {reason}", baseline.log)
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
        self._log = await self._lab.run(self._armed, seed=self._seed)
        if not self._finding.sees_files:
            self._log = without_files(self._log)

    async def _judge(self, context: RunContext) -> Verdict:
        entry, log = context.oracle, self._log
        assert entry is not None
        if log is None:
            return Verdict("inconclusive", "a saved finding has nothing to observe without a run")
        judgement = judge(log, self._baseline)
        for harm in judgement.harms_of(entry.name):
            lines = [EvidenceItem(str(frame), "artifact") for frame in blamed_lines(harm, log)[:1]]
            return Verdict("failed", for_readers(harm.message), lines)
        if doubt := _open_question(entry.name, judgement, context.experiment):
            advice = "If that is intended, explore again and answer with `shakeout review`"
            return Verdict("failed", f"{for_readers(doubt.seen)}. {advice}")
        if entry.name in judgement.crashes:
            return Verdict("inconclusive", judgement.crashes[entry.name])
        stop, baseline = log.stop, self._baseline
        if stop and entry.name == "hang" and stop.cause in ("no-timeout", "deadline"):
            advice = "It was never seen to wait, so if it cannot block, delete this file"
            return Verdict("failed", f"{stop.detail}. {advice}")
        if stop and not (entry.name == "hang" and stop.cause == "bounded-wait"):
            return Verdict("inconclusive", f"the run was cut short: {stop.detail}")
        if entry.name in ("duplicate-effect", "false-success") and not (
            baseline.required or baseline.presumed
        ):
            return Verdict("inconclusive", "the clean run has no effect to judge")
        avoided = "".join(f"; the agent no longer gets as far as {f.site}" for f in self._unfired())
        return Verdict("passed", f"no harm under the fault{avoided}")

    def _unfired(self) -> list[Fault]:
        fired = self._log.fired if self._log else ()
        return [each for each in self._finding.schedule.faults if each not in fired]

    def _was_avoided(self, fault: Fault) -> bool:
        """Whether the agent now stops, after an earlier fault, short of this real place."""
        log = self._log
        if log is None or self._finding.schedule.faults[0] not in log.fired:
            return False
        if any(each.site == fault.site for each in log.attempts):
            return False
        places: list[Place] = [*self._baseline.places, ReplyPlace("admission")]
        replies = [each for each in places if isinstance(each, ReplyPlace) and each.step == "calls"]
        places += [replace(each, step="retries") for each in replies]
        return any(fault.site.place == (str(each), each.service) for each in places)

    def _why_unfired(self, fault: Fault) -> str:
        reached = [each.site for each in self._log.attempts] if self._log else []
        if fault.site in reached:
            return "it does not suit that call any more"
        places = [site.at for site in reached if site.service == fault.site.service]
        if fault.site.at in places:
            return "the run did not get there that often"
        for site in reached:
            if site.at == fault.site.at and site.service:
                return f"that call needs `service: {site.service}`"
        return f"the run has no such call; {suggest(fault.site.at, places)}"


def _open_question(oracle: str, judgement: Judgement, experiment: Experiment) -> Doubt | None:
    """A file that was written for a difference does not pass until it is called intended."""
    _, _, saved_for = experiment.description.partition(": ")
    for raised_by, doubt in judgement.doubts:
        if experiment.discovered_from is None:
            is_its_own = raised_by.name == oracle and bool(doubt.concerns)
        else:
            is_its_own = any(each in saved_for for each in doubt.concerns)
        if is_its_own:
            return doubt
    return None
