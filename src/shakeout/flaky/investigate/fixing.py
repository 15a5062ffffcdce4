"""The loop of hypothesis, patch and verification, and putting a verified patch in place."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shakeout.base.files import write_text
from shakeout.base.wording import count
from shakeout.flaky.investigate.attempts import UNPROVEN, VERIFIED
from shakeout.flaky.investigate.debate import third_party_reason
from shakeout.flaky.investigate.evidence import Gatherer
from shakeout.flaky.investigate.patches.patch import Patch, build_patch
from shakeout.flaky.investigate.patches.refusals import check_patch, holds_tests, weakenings
from shakeout.flaky.investigate.records import (
    DiscussionRecord,
    DiscussionResultRecord,
    FixDraft,
    History,
)
from shakeout.flaky.investigate.repository import Refused
from shakeout.flaky.investigate.result import Author, Investigation, Mode, Solution
from shakeout.flaky.investigate.roles import Roles
from shakeout.flaky.investigate.runs import Runner
from shakeout.flaky.investigate.setting import Abandon, Setting
from shakeout.flaky.investigate.tickets.update import Classification
from shakeout.flaky.investigate.verification import NotCured, Proof, Verifier

MAX_ATTEMPTS = 3
_WHEN_ALL_FAIL: dict[Mode | None, str] = {
    "simple": "debate the cause, with --mode complex",
    "complex": "run it again with more evidence: --ci, --log or --note",
}

# It ends with the result and the next step.
LogAttempt = Callable[[Author, FixDraft, str, str | None], None]


def classify(files: list[str]) -> Classification:
    of_tests = set(map(holds_tests, files))
    return "TEST" if of_tests == {True} else "SUT" if of_tests == {False} else "AMBIGUOUS"


class Fixer:
    def __init__(
        self,
        setting: Setting,
        result: Investigation,
        runner: Runner,
        known: Gatherer,
        log: LogAttempt,
    ) -> None:
        self._setting = setting
        self._result = result
        self._runner = runner
        self._known = known
        self._log = log
        self._verifier = Verifier(runner, known, result, setting.request.verify_iterations)
        self._kept: tuple[FixDraft, Patch] | None = None

    async def repair(self) -> bool:
        """With no model. Tells whether a patch held."""
        cause, explained = self._result.cause, self._known.explained
        if not (cause and explained and self._runner.kind == "pytest"):
            return False
        # Only now, since libcst is slow to import.
        from shakeout.flaky.investigate.repair.search import search

        async def verify(draft: FixDraft) -> None:
            await self._attempt("shakeout", draft, "try another fix")

        repository, origin = self._setting.repository, explained.report.origin
        await search(cause, self._runner, repository, origin, verify)
        return self._kept is not None

    async def verify_given(self, draft: FixDraft) -> None:
        result = self._result
        try:
            await self._attempt("user", draft, "change the patch, and run this again")
        except NotCured as verdict:
            result.status, result.outcome, result.reason = "unfixed", "INCONCLUSIVE", str(verdict)

    async def fix(
        self,
        roles: Roles,
        history: History,
        plan: DiscussionResultRecord | None,
        attempts: int = MAX_ATTEMPTS,
    ) -> None:
        """Ends with the result's status `verified`, `unproven` or `unfixed`."""
        result = self._result
        for left in reversed(range(attempts)):
            discussion = DiscussionRecord(evidence=result.evidence, investigation_history=history)
            draft = await roles.draft_fix(discussion, plan, result.attempts)
            if draft.third_party_cause:
                raise Abandon(third_party_reason("Fixer", draft.third_party_cause))
            with suppress(NotCured):
                then = "try another fix" if left else _WHEN_ALL_FAIL[result.mode]
                return await self._attempt("model", draft, then)
        result.status = "unfixed"
        result.reason = f"no fix held in {count(attempts, 'attempt')}"
        return None

    async def apply(self) -> None:
        """If the files have changed since, by another fix or by hand, it is verified afresh."""
        result, root = self._result, self._setting.repository.root
        if result.status != "verified" or not result.fix or not self._kept:
            return
        draft, patch = self._kept
        try:
            if patch.fits(root):
                patch.write(root)
            elif not patch.is_written(root):  # two victims of one polluter get the same patch
                self._tell("its files have changed, so the fix is verified again")
                patch, diff = self._accept(result.fix.author, draft)
                await self._verifier.verify(patch)
                if not patch.fits(root):
                    raise Refused("its files keep changing")
                write_text(Path(result.fix.diff), diff)
                patch.write(root)
        except (Refused, NotCured, OSError) as error:
            result.problems.append(f"the fix was not applied: {error}")
        else:
            result.fix.applied, result.next_step = True, "review the change, and commit it"

    async def _attempt(self, author: Author, draft: FixDraft, then: str) -> None:
        """Raises NotCured, with `then` as the next step."""
        self._tell(f"trying: {draft.change}")
        diff = ""
        try:
            try:
                patch, diff = self._accept(author, draft)
            except Refused as refusal:
                raise NotCured(f"refused: {refusal}") from None
            proof = await self._verifier.verify(patch)
        except NotCured as verdict:
            if author == "shakeout" and diff:
                self._known.add("diagnose", f"This patch did not hold: {verdict}\n{diff}")
            if verdict.logs:
                self._known.add("diagnose", f"After `{draft.change}`:\n{verdict.logs}")
            self._tell(str(verdict))
            self._result.next_step = then
            self._log(author, draft, str(verdict), then)
            raise
        self._keep(author, draft, patch, diff, proof)
        if author == "shakeout":
            self._known.add("diagnose", f"This patch held: {self._result.reason}\n{diff}")

    def _accept(self, author: Author, draft: FixDraft) -> tuple[Patch, str]:
        repository = self._setting.repository
        patch = build_patch(repository, draft.edits)
        if author != "user":
            check_patch(repository, patch, test=self._result.test_name, cause=self._cause)
        return patch, patch.diff(repository.shown)

    @property
    def _cause(self) -> str | None:
        return self._result.cause.cause if self._result.cause else None

    def _keep(self, author: Author, draft: FixDraft, patch: Patch, diff: str, proof: Proof) -> None:
        result, path = self._result, Path(self._result.folder, "fix.diff")
        write_text(path, diff)
        self._kept = draft, patch
        result.classification = classify(patch.files)
        result.fix = Solution(
            author=author,
            hypothesis=draft.hypothesis,
            change=draft.change,
            files=patch.files,
            diff=str(path),
            before=proof.before,
            after=proof.after,
            chance_of_luck=proof.chance_of_luck,
        )
        passes = count(sum(each.iterations for each in proof.after), "iteration")
        result.reason = f"passed all {passes} with the patch; without, it {proof.before.summary}"
        # The user may edit any file, but a test that checks less proves nothing by passing.
        doubts = weakenings(self._setting.repository, patch, result.test_name, self._cause)
        if doubts:
            result.status, result.outcome = "unproven", "INCONCLUSIVE"
            result.reason += f"; but the test may now check less: {'; '.join(doubts)}"
            result.next_step = "judge for yourself whether the test keeps its purpose"
        elif proof.is_convincing:
            result.status, result.outcome = "verified", "PROCEED"
            result.next_step = f"review {path}, and apply it"
        else:
            result.status, result.outcome = "unproven", "INCONCLUSIVE"
            result.reason += ", too seldom for that to prove anything"
            result.next_step = f"try {path} where the test does fail, or raise --iterations"
        word = VERIFIED if result.status == "verified" else UNPROVEN
        self._log(author, draft, f"{word}: {result.reason}", result.next_step)

    def _tell(self, news: str) -> None:
        self._setting.person.tell(self._result.test_name, self._setting.redact(news))
