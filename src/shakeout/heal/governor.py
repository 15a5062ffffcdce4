"""The one road to any change: gates, then approval, then the act, with each step logged."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from shakeout.heal.changes import PATCHES, RESTART, Change, Refused, check_shape
from shakeout.heal.diagnosis import Finding, Symptoms
from shakeout.heal.evidence import Evidence
from shakeout.heal.gates.approvals import APPROVED, AUTO_APPROVED, NEEDED, Approvals, Request
from shakeout.heal.gates.behaviour import check_behaviour
from shakeout.heal.gates.policy import Policy
from shakeout.heal.gates.syntax import check_syntax
from shakeout.heal.gateway.patches import Patch, sign_patch
from shakeout.heal.incidents import incident_of
from shakeout.heal.learning.red_team import post
from shakeout.heal.link import Link
from shakeout.heal.memory import Memory
from shakeout.heal.probation import Trial
from shakeout.heal.settings import Settings
from shakeout.heal.signing import ALGORITHM, Json, Signer, digest


class Governor:
    def __init__(
        self,
        link: Link,
        memory: Memory,
        signer: Signer,
        settings: Settings,
        policy: Policy,
        clock: Callable[[], float],
    ) -> None:
        self._link, self._memory, self._signer, self._clock = link, memory, signer, clock
        self._audit, self._config, self._book = memory.audit, settings.config, memory.book
        self.policy = policy
        self.evidence = Evidence(link.traffic, settings.config)
        self.evidence.limits = self._book.late_after
        self.can_approve = len(settings.approvers) >= NEEDED
        self.approvals = Approvals(
            settings.approvers, settings.config.approval_seconds, requests=self._book.requests
        )
        keys = {name: key.id for name, key in settings.approvers.items()}
        for request in self.approvals.pending:
            # An approval lapses with the key that gave it.
            request.approvers = [
                name for name in request.approvers if keys.get(name) == self._book.approvers[name]
            ]
        self._book.approvers = keys

    @property
    def acting(self) -> bool:
        return bool(self._book.acting)

    def set_acting(self, acting: bool) -> None:
        self._audit.record("acting", "on" if acting else "off: changes are only proposed")
        self._book.acting = acting
        self._memory.save()

    async def refresh(self) -> None:
        """Hears from the gateway, and logs what has become of its patches meanwhile."""
        await self._link.refresh()
        self._log_patches()

    def situations(self, route: str | None = None) -> list[tuple[str, Symptoms | None]]:
        """Drawn from measurements alone, so that no wording of an alert can dodge a lesson."""
        now = self._clock()
        findings = [each for each in self.evidence.findings(now) if route in (each.route, None)]
        incidents = [each for each in self._book.incidents if route in (*each.routes, None)]
        if troubles := [(each.situation, each.symptoms) for each in findings] + [
            (each.situation, each.symptoms) for each in incidents
        ]:
            return list(troubles)
        busy = self.evidence.by_route(now - self._config.watch.window_seconds)
        return [("healthy traffic" if busy else "traffic unknown", None)]

    def new_trial(self, route: str | None, known: Sequence[Finding] = ()) -> Trial:
        now = self._clock()
        findings = {each.route: each for each in (*known, *self.evidence.findings(now))}.values()
        troubled = {each.route for each in findings} | self.evidence.refusing(now)
        since = min((f.since for f in findings), default=now - self._config.watch.window_seconds)
        trial = Trial(
            now, self.evidence.before(now, findings), sorted(troubled), self.evidence.figures(since)
        )
        if incident := incident_of(route, self._book.incidents):
            trial.incident, trial.situation = incident.id, incident.situation
            trial.symptoms = incident.symptoms
        return trial

    @contextmanager
    def refusals_logged(self, what: object) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            self._audit.record("refused", f"{what}: {refusal}", **refusal.to_json())
            raise

    async def vet(self, change: Change) -> None:
        passed = ["policy", "lesson"]
        with self.refusals_logged(change):
            check_shape(change)
            waived = self._check_against_the_present(change)
            if change.code:
                check_syntax(change.code)
                await check_behaviour(change.code)
                passed += ["syntax", "sandbox", "behaviour"]
        summary = f"{change}: {', '.join(passed)}" + "".join(f"; waives {c}" for c in waived)
        self._audit.record("gates.passed", summary, change=change.to_json(), waived=waived)

    async def propose(self, change: Change, token: object = None) -> Request:
        """From the control API, whose callers are known only if they sign."""
        await self.refresh()
        await self.vet(change)
        with self.refusals_logged(change):
            signed = token or change.tier > 1
            proposer = self.approvals.proposer_of(change, token) if signed else "operator"
        return await self.submit(change, proposer)

    async def submit(self, change: Change, proposer: str, trial: Trial | None = None) -> Request:
        """`change` has been vetted."""
        request = self.approvals.open(change, proposer)
        summary = f"{request.id} is {request.state}: {change}"
        self._audit.record("request", summary, request=request.to_json())
        if request.state == AUTO_APPROVED:
            await self._carry_out(request, trial)
        return request

    async def answer(self, request_id: str, token: object) -> Request:
        await self.refresh()
        with self.refusals_logged(f"an answer to {request_id[:40]}"):
            request, name = self.approvals.answer(request_id, token)
        summary = f"{request.id} is {request.state} after {name}'s answer"
        summary += f" ({len(request.approvers)} of {NEEDED} approvals)"
        self._audit.record("answer", summary, token=token, state=request.state)
        if request.state == APPROVED:
            await self._carry_out(request)
        return request

    def expire_requests(self) -> None:
        for request in self.approvals.expire():
            self._audit.record("request", f"{request.id} is {request.state}: {request.change}")

    async def mount(self, sealed: Json) -> Patch:
        with self.refusals_logged("mounting a patch"):
            patch = await self._link.mount(sealed)
        try:
            self._log_patches()
        except OSError:
            await self._link.remove([patch.id], "it could not be logged")
            raise
        return patch

    async def roll_back(self, ids: list[str], why: str) -> None:
        changes = [each.change for each in self._link.mounted if each.id in ids]
        await self._link.remove(ids, why)
        for change in changes:
            self.evidence.changed(change.route, self._clock())
            for incident in self._book.incidents:
                if change.route in (*incident.routes, None):
                    incident.rolled_back.append((change.action, change.route))
        self._log_patches()

    def _log_patches(self) -> None:
        logged, mounted = self._book.patches, {p.id: str(p.change) for p in self._link.mounted}
        for name in [each for each in mounted if each not in logged]:
            logged[name] = mounted[name]
            self._audit.record("patch.mounted", f"{name}: {mounted[name]}", id=name)
        for name in [each for each in logged if each not in mounted]:
            why = self._link.removed.get(name, "the gateway no longer has it")
            self._audit.record(
                "patch.removed", f"{name}: {logged.pop(name)}: {why}", id=name, why=why
            )

    def _check_against_the_present(self, change: Change) -> list[str]:
        """Returns the codes of the violations that its exception waives."""
        violations = self.policy.violations(change)
        for each in violations:
            if not (each.waivable and change.exception):
                raise Refused("policy", each.code, each.reason)
        self._memory.check(change)
        for situation, symptoms in self.situations(change.route):
            self._memory.lessons.check(change, situation, symptoms)
        if change.action == RESTART and not self._config.service.restart_url:
            raise Refused("policy", "NOT_CONFIGURED", "set service.restartUrl in the config")
        return [each.code for each in violations]

    async def _carry_out(self, request: Request, trial: Trial | None = None) -> None:
        change = request.change
        try:
            with self.refusals_logged(change):
                # An approval may come long after the vetting, and things will have moved on.
                self._check_against_the_present(change)
                if change.action not in (*PATCHES, RESTART):
                    request.outcome = await self._memory.commit(request)
                    return
                if not self.acting:
                    request.outcome = "only proposed, because acting is off"
                    self._audit.record("proposed", f"{change}: {request.outcome}")
                    return
                trial = trial or self.new_trial(change.route)
                if change.action == RESTART:
                    self._audit.record("restart", f"approved by {', '.join(request.approvers)}")
                    await post(self._config.service.restart_url or "", "restart")
                    request.outcome = "done"
            if change.action in PATCHES:
                sealed = sign_patch(self._signer, change, self._config.patches.ttl_seconds)
                summary = f"{sealed['body']['id']}: {ALGORITHM} over {digest(sealed['body'])[:16]}"
                self._audit.record("patch.signed", summary, patch=sealed)
                trial.patches.append((await self.mount(sealed)).id)
                trial.at, request.outcome = self._clock(), f"mounted as patch {trial.patches[-1]}"
            self.evidence.changed(change.route, self._clock())
            if not trial.changes:
                self._book.trials.append(trial)
            trial.changes.append(change)
        except Refused as refusal:
            request.outcome = f"refused: {refusal}"
            raise
        finally:
            self._memory.save()
