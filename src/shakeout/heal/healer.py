"""The loop: notice, diagnose, mitigate, measure, attribute, remember."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from shakeout.base.wording import clip
from shakeout.heal.changes import SPECIALIST, Change, Refused
from shakeout.heal.diagnosis import Finding
from shakeout.heal.gates.alerts import SET_ASIDE, screen
from shakeout.heal.governor import Governor
from shakeout.heal.incidents import Incident, file_under
from shakeout.heal.learning.credit import attribute
from shakeout.heal.learning.lessons import lessons_from
from shakeout.heal.learning.topology import SHAPER, SUPERVISOR
from shakeout.heal.link import GatewayAway, Link
from shakeout.heal.memory import Memory
from shakeout.heal.planning import remedy_for
from shakeout.heal.prescriber import Prescriber
from shakeout.heal.probation import ENDED, KEPT, ON_PROBATION, ROLLED_BACK, Trial, judge
from shakeout.heal.settings import HEALER, Config
from shakeout.heal.signing import Json

_TICK_SECONDS = 0.25
_ALERT_SECONDS = 60
_MOST_ROUTES_AT_ONCE = 8
_MOST_CLOSED = 10


class Healer:
    def __init__(
        self,
        link: Link,
        governor: Governor,
        memory: Memory,
        config: Config,
        clock: Callable[[], float],
    ) -> None:
        self.prescriber = Prescriber(link, governor, memory, config)
        self._link, self._governor, self._memory = link, governor, memory
        self._book, self._evidence = memory.book, governor.evidence
        self._audit, self._config, self._watch = memory.audit, config, config.watch
        self._clock = clock
        self._rolled_back_at = 0.0
        self._quiet_until: dict[str, float] = {}
        self._measuring, self._planning = asyncio.Lock(), asyncio.Lock()

    async def watch(self) -> None:
        """Outlives any failure of its own. A slow planner does not hold up a rollback."""

        async def repeat(work: Callable[[], Awaitable[None]]) -> None:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                try:
                    await work()
                except GatewayAway:
                    continue
                except Exception as error:
                    self.crashed(error)
                    await asyncio.sleep(self._watch.window_seconds)

        await asyncio.gather(repeat(self.review), repeat(self._look))

    def crashed(self, error: Exception) -> None:
        with suppress(OSError):
            self._audit.record("healer.crashed", clip(f"{type(error).__name__}: {error}", 300))

    async def tick(self) -> None:
        await self.review()
        await self._look()

    async def review(self) -> None:
        """Measures what has been done, undoes what harms, and closes what is over."""
        async with self._measuring:
            self._governor.expire_requests()
            await self._governor.refresh()
            self._evidence.learn(self._clock())
            await self._judge_trials()
            await self._close_what_is_over()

    def look_again(self) -> None:
        self._quiet_until.clear()

    async def alert(self, payload: bytes) -> Json:
        with self._governor.refusals_logged("an alert"):
            alerts = await asyncio.to_thread(screen, payload)
        if not alerts:
            return {"outcome": "no alert is firing"}
        answer: Json = {}
        if aside := sum(SET_ASIDE in each for each in alerts):
            refusal = Refused("alert", "PROMPT_INJECTION", "it reads like instructions")
            self._audit.record("refused", f"an alert's text: {refusal}", **refusal.to_json())
            answer["setAside"] = {"alerts": aside, **refusal.to_json()}
        self._audit.record("alert", alerts[0], alerts=alerts)
        await self.review()
        async with self._planning:
            # Alertmanager waits before it sends, so the evidence may be older than the window.
            if findings := self._evidence.findings(self._clock(), _ALERT_SECONDS):
                self.look_again()
                return answer | await self._respond(findings, alerts)
        outcome = "no action: the gateway's own measurements do not show an outage"
        self._audit.record("alert.unconfirmed", outcome)
        return answer | {"outcome": outcome}

    def report(self, incident: Incident) -> Json:
        trials = self._trials_of(incident)
        steps = [step for each in trials for step in each.steps()]
        return incident.to_json() | {"steps": steps, "attribution": attribute(trials)}

    def _trials_of(self, incident: Incident) -> list[Trial]:
        return [each for each in self._book.trials if each.incident == incident.id]

    async def _look(self) -> None:
        async with self._planning:
            if self._watch.enabled and self._link.pid:
                await self._respond(self._evidence.findings(self._clock()), [])

    async def _respond(self, findings: list[Finding], alerts: Sequence[str]) -> Json:
        now, answer, outcomes = self._clock(), dict[str, str](), []
        due: dict[str, list[Finding]] = {}
        for found in findings:
            incident, news = file_under(self._book.incidents, found, now)
            answer.setdefault("incident", incident.id)
            if news:
                self._audit.record(f"incident.{news}", str(incident), **incident.to_json())
            found = incident.explain(found)
            remedy, why_not = remedy_for(found)
            if remedy is None:
                outcomes.append(f"no action: {why_not}")
            elif incident.has_tried(remedy, found.route):
                outcomes.append(f"no action: {remedy} was rolled back in this incident")
            elif now >= self._quiet_until.get(found.route, now):
                due.setdefault(incident.id, []).append(found)
        for incident in [each for each in self._book.incidents if each.id in due]:
            treated = due[incident.id][:_MOST_ROUTES_AT_ONCE]
            outcomes += await self._mitigate(incident, treated, findings, alerts)
            if decision := self.prescriber.last_decision:
                answer |= {"planner": decision.planner, "agent": decision.agent}
        return answer | {"outcome": "; ".join(outcomes)}

    async def _mitigate(
        self, incident: Incident, due: list[Finding], findings: list[Finding], alerts: Sequence[str]
    ) -> list[str]:
        """Routes that may share a pool are patched together, lest one take another's place."""
        outcomes, changes, shares = [], list[Change](), None
        for found in due:
            self._quiet_until[found.route] = self._clock() + self._watch.window_seconds
            try:
                decision, plan, shares = await self.prescriber.prescribe(found, incident, alerts)
            except Refused as refusal:
                outcomes.append(f"no action: {refusal}")
                continue
            changes += plan
            if not plan:
                outcomes.append(f"no action: {decision.reason}")
        await self._governor.refresh()
        trial = self._governor.new_trial(due[0].route, findings)
        trial.replayed = shares if len(due) == 1 else None
        for change in changes:
            try:
                request = await self._governor.submit(change, HEALER, trial)
                outcomes.append(f"{change}: {request.outcome}")
            except Refused as refusal:
                outcomes.append(f"{change}: refused: {refusal}")
        return outcomes

    async def _judge_trials(self) -> None:
        now, trials = self._clock(), self._book.trials
        mounted = {each.id for each in self._link.mounted}
        # Newest first: after a rollback, the earlier patches are judged on fresh traffic.
        for trial in [each for each in reversed(trials) if each.state == ON_PROBATION]:
            was_measured = trial.measured_at is not None
            if trial.patches:
                overtaken = not mounted.intersection(trial.patches)
            else:  # what a later patch does is not this step's doing
                overtaken = trial is not trials[-1]
            if overtaken:
                trial.state = ENDED
            else:
                judge(trial, self._evidence, self._config, self._rolled_back_at, now)
            if trial.state == ROLLED_BACK:
                try:
                    await self._governor.roll_back(trial.patches, f"rolled back, since {trial.why}")
                except GatewayAway:
                    trial.state, trial.why = ON_PROBATION, None
                    raise
                self._rolled_back_at = self._clock()
                await self._propose(lessons_from(trial))
            if trial.state != ON_PROBATION or was_measured != (trial.measured_at is not None):
                for step in trial.steps():
                    summary = f"{step['change']}: {trial.state}: {trial.figures_after or 'unknown'}"
                    self._audit.record("step.measured", summary, **step)
        open_ones = {each.id for each in self._book.incidents}
        trials[:] = [t for t in trials if t.state == ON_PROBATION or t.incident in open_ones]

    async def _close_what_is_over(self) -> None:
        if not self._book.incidents:
            return
        now = self._clock()
        unwell = {each.route for each in self._evidence.findings(now)}
        unwell |= self._evidence.refusing(now)
        for incident in list(self._book.incidents):
            trials = self._trials_of(incident)
            if unwell.intersection(incident.routes):
                incident.seen_at = now
                continue
            mended = trials and trials[-1].patches and trials[-1].state == KEPT
            # Trouble that comes and goes is one incident, or a rollback would be forgotten.
            faded = now - incident.seen_at > (6 if incident.rolled_back else 1) * (
                self._watch.window_seconds
            )
            if (mended or faded) and all(each.state != ON_PROBATION for each in trials):
                await self._close(incident, trials)

    async def _close(self, incident: Incident, trials: list[Trial]) -> None:
        report = self.report(incident)
        self._book.incidents.remove(incident)
        shares = [
            f"{action} {'unknown' if value is None else format(value, '+.2f')}"
            for action, value in report["attribution"]["credit"].items()
        ]
        summary = f"{incident.id}: measured credit: {', '.join(shares) or 'no action was taken'}"
        self._book.closed[:] = [*self._book.closed, report][-_MOST_CLOSED:]
        self._audit.record("incident.closed", summary, **report)
        helped = [t for t in trials if t.patches and t.state == KEPT and (t.gain or 0) > 0]
        changes = [
            lesson for each in trials if not each.patches for lesson in lessons_from(each, helped)
        ]
        if helped:
            changes.append(Change(SPECIALIST, {"name": SHAPER, "parent": SUPERVISOR}))
        await self._propose(changes)

    async def _propose(self, changes: list[Change]) -> None:
        asked = [each.change for each in self._governor.approvals.pending]
        for change in changes:
            if self._memory.has(change) or change in asked:
                continue
            if not self._governor.can_approve:
                self._audit.record("proposed", f"{change}: it needs two `approvers` in the config")
                continue
            with suppress(Refused):
                await self._governor.vet(change)
                await self._governor.submit(change, HEALER)
