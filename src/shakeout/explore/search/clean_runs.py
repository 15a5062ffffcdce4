"""The runs without faults: they show that the agent works, and whether it can be forked."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from shakeout.explore.explain import troubles
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.claims import clean_run_succeeds
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.oracles import ORACLES, judge
from shakeout.explore.judge.terms import Terms
from shakeout.explore.log.events import RejectedCall
from shakeout.explore.log.log import Log
from shakeout.explore.log.schedule import Schedule
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.stage.stage import Conditions, Stage
from shakeout.launch.runs import ImportPlan, RunOptions

# Over a day, and changing every smaller unit too.
_DATE_SHIFT = 86_400 + 3_600 + 60 + 1.5


class CleanRunFailed(Exception):
    def __init__(self, cause: str, log: Log) -> None:
        super().__init__(cause)
        self.output = troubles.output_of(log)


@dataclass
class CleanRuns:
    scenario: Scenario
    stages: Sequence[Stage]
    seed_for: Callable[[str], str]
    note: Callable[[str], None]
    replaced: Sequence[str]  # variables that the agent gets dummies for
    cold: bool
    real_time: bool
    on_first_run: Callable[[Log], None]
    forked: bool = False
    trials: int = 0
    first: Log = field(default_factory=Log)

    async def learn(self) -> Baseline:
        fresh = await self._first()
        baseline = await self._try_forking(fresh) or await self._stay_fresh(fresh)
        judgement = judge(baseline.log, baseline)
        for reason in judgement.crashes.values():
            raise CleanRunFailed(reason, baseline.log)
        for oracle, harm in judgement.harms:
            if oracle.name not in ORACLES:  # it may as well be the oracle that is wrong
                cause = f"it fails the oracle `{oracle.name}`: {harm.message}"
                raise CleanRunFailed(cause, baseline.log)
        self.first = fresh
        if not baseline.takes_more_turns or is_rejected(baseline.log, self.scenario.terms):
            return baseline
        self.trials += 1
        conditions = Conditions(RunOptions(seed=self.seed_for("further")), self.real_time, baseline)
        further = await self.stages[0].run(Schedule(asks_again=True), conditions)
        return Baseline(*baseline.recorded, self.scenario.terms, further)

    async def _first(self) -> Log:
        log = await self._run(learn=True)
        self.on_first_run(log)
        may_be_hurried = log.remarks.skipped and not self.real_time and not log.remarks.listening
        if self._why_failed(log) and may_be_hurried:
            self.real_time = True
            if not self._why_failed(unhurried := await self._run(learn=True)):
                self.note("Waits are real, because the clean run fails when they are skipped.")
                log = unhurried
        if cause := self._why_failed(log):
            raise CleanRunFailed(cause, log)
        self.real_time |= not self.stages[0].can_skip_time
        for text in troubles.notes_on_clean_run(log, self.scenario, self.stages[0].modules):
            self.note(text)
        return log

    async def _try_forking(self, fresh: Log) -> Baseline | None:
        if self.cold:
            return None
        first, plan = self.stages[0], self.stages[0].imports
        await asyncio.gather(*(stage.warm_services(first) for stage in self.stages))
        if plan is None:
            outcome: Baseline | str = troubles.why_not_forked(fresh, real_time=self.real_time)
        else:
            outcome = await self._fork(plan, fresh)
        if isinstance(outcome, str):
            await asyncio.gather(*(stage.cool_down() for stage in self.stages))
            self.note(f"Every trial starts a fresh process, which is slower: {outcome}.")
            return None
        self.forked = True
        if reasons := [f"`{name}` {does}" for name, does in first.left_out.items()]:
            self.note(f"Every trial imports a library anew, which is slower: {'; '.join(reasons)}.")
        await self._share_set_up(outcome)
        return outcome

    async def _fork(self, plan: ImportPlan, fresh: Log) -> Baseline | str:
        """What forked clean runs show, or else why the agent cannot be forked."""
        for stage in self.stages:
            stage.reset_folder()
        obstacles = await asyncio.gather(*(s.warm_agent(plan, self.stages[0]) for s in self.stages))
        if obstacle := next(filter(None, obstacles), None):
            return obstacle
        forked, moved = await self._run(), await self._run(moved=True)
        changing = {*forked.remarks.stale_variables, *moved.remarks.stale_variables}
        if changing and "changing" not in plan:
            return await self._fork(plan | {"changing": sorted(changing)}, fresh)
        baseline = Baseline(forked, moved, self.scenario.terms)
        return self._how_forks_differ(fresh, baseline) or baseline

    async def _share_set_up(self, baseline: Baseline) -> None:
        """The baseline is from runs that each did their own, so it knows which values vary."""
        # Checking a shared set-up takes one more run, which a running service would really act on.
        is_live = any(each.url for each in self.scenario.settings.services.values())
        if is_live or not await self.stages[0].share_set_up():
            return
        shared = await self._run()
        forked, moved = baseline.recorded
        prints_alike = shared.ended.stdout == forked.ended.stdout or (
            forked.ended.stdout != moved.ended.stdout
        )
        if self._why_failed(shared) or self._how_forks_differ(shared, baseline) or not prints_alike:
            await self.stages[0].forget_set_up()
        else:
            await asyncio.gather(*(stage.share_set_up() for stage in self.stages[1:]))

    async def _stay_fresh(self, fresh: Log) -> Baseline:
        moved = await self._run(moved=True)
        if cause := self._why_failed(moved):
            raise CleanRunFailed(f"it passed once, but not again a day later: {cause}", moved)
        baseline = Baseline(fresh, moved, self.scenario.terms)
        if difference := effects_differ(moved, baseline):
            raise CleanRunFailed(f"two runs without faults do not agree: {difference}", moved)
        return baseline

    def _how_forks_differ(self, fresh: Log, baseline: Baseline) -> str | None:
        forked, moved = baseline.recorded
        for log in (forked, moved):
            for name in log.remarks.stale_variables:
                return f"a library reads {name} as it is imported, and it changes from run to run"
            if cause := self._why_failed(log):
                return f"the clean run fails when forked ({cause.splitlines()[0]})"
        difference = effects_differ(moved, baseline) or effects_differ(fresh, baseline)
        asked = [_questions(log) for log in (fresh, forked, moved)]
        if not difference and (
            asked[0].total() != asked[1].total() or asked[1] & asked[2] - asked[0]
        ):
            difference = "the model is sent something else"
        return difference and f"forked and fresh clean runs differ ({difference})"

    async def _run(self, *, learn: bool = False, moved: bool = False) -> Log:
        self.trials += 1
        seed, shift = self.seed_for(f"clean{moved}"), _DATE_SHIFT * moved
        options = RunOptions(learn=learn, seed=seed, shift=shift)
        return await self.stages[0].run(Schedule(), Conditions(options, self.real_time, None))

    def _why_failed(self, log: Log) -> str | None:
        if is_rejected(log, self.scenario.terms):
            return None  # that is a finding, which takes the other clean runs too
        return troubles.why_clean_run_failed(log, self.scenario, self.replaced)


def is_rejected(clean: Log, terms: Terms) -> bool:
    """Whether a run without faults fails on a request that the provider refuses."""
    return not clean.stop and bool(clean.of(RejectedCall)) and not clean_run_succeeds(clean, terms)


def effects_differ(clean: Log, baseline: Baseline) -> str | None:
    run = Comparison(baseline.as_trial(clean), baseline)
    for expected in (*(each.expected for each in (*run.changed, *run.repeated)), *run.missing):
        return f"{expected.action.place} is not sent alike"
    return "one has more effects" if run.added else None


def _questions(log: Log) -> Counter[object]:
    """Each request's model and tools. Its text may hold a stage's address, a date or an id."""
    turns = (each.turn for each in log.model_calls)
    return Counter(
        (t.labels, t.request.model, tuple(t.request.tools), t.request.items[:1]) for t in turns
    )
