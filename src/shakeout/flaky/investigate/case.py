"""One ticket from claim to release, and the routing of each outcome on the way."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path

from shakeout.base.errors import InputError
from shakeout.base.files import json_text, write_text
from shakeout.flaky.investigate.attempts import (
    Attempt,
    AttemptsFile,
    had_inconclusive_debate,
    inconclusive_debate,
    slug,
)
from shakeout.flaky.investigate.debate import hold_debate
from shakeout.flaky.investigate.evidence import Gatherer
from shakeout.flaky.investigate.fixing import Fixer, classify
from shakeout.flaky.investigate.models import ModelFailed, Models
from shakeout.flaky.investigate.records import (
    Debate,
    DiscussionRecord,
    DiscussionResultRecord,
    Fix,
    FixDraft,
    History,
    RefusedRead,
)
from shakeout.flaky.investigate.repair.advice import why_no_patch
from shakeout.flaky.investigate.rest import ServiceError
from shakeout.flaky.investigate.result import Author, Investigation, Mode
from shakeout.flaky.investigate.roles import Roles
from shakeout.flaky.investigate.runs import Runner
from shakeout.flaky.investigate.setting import Abandon, Setting
from shakeout.flaky.investigate.snippets import SnippetCache
from shakeout.flaky.investigate.summary import update_for
from shakeout.flaky.investigate.tickets.claim import Claim, Tracker, Unavailable, to_the_end
from shakeout.flaky.investigate.tickets.jira import JiraIssue
from shakeout.flaky.investigate.tickets.update import history_in, is_update
from shakeout.guard.agents import MODEL_VARIABLE

ADD_A_MODEL = (
    f"for a model's fix, install the models extra and name one with --model or {MODEL_VARIABLE}, "
    "such as openai:gpt-6.1-sol"
)


class Case:
    def __init__(self, setting: Setting, test: str, tracker: Tracker, cache: SnippetCache) -> None:
        out = setting.request.out
        self.result = Investigation(
            test_name=test,
            ticket=tracker.name,
            folder=str(_unused(out / f"investigate-{slug(test)}-{datetime.now():%Y%m%d%H%M%S}")),
            mode=setting.request.mode,
            reason="interrupted",
        )
        self._setting = setting
        self._test = test
        self._cache = cache
        self._claim = Claim(tracker)
        self._jira_key = tracker.name if isinstance(tracker, JiraIssue) else None
        self._attempts = AttemptsFile(out, test)
        self._history = History()
        for attempt in self._attempts.read():
            self._remember(attempt)
        runner = Runner(setting, self.result)
        self._known = Gatherer(setting, self.result, runner)
        self._fixer = Fixer(setting, self.result, runner, self._known, self._log_fix)

    async def run(self) -> None:
        result = self.result
        try:
            await self._work()
        except Abandon as stop:
            result.reason, result.next_step = str(stop), stop.next_step
        except (Unavailable, ModelFailed, ServiceError) as error:
            result.reason = str(error)
        except InputError as error:
            result.status, result.reason = "bad-input", str(error)
        except asyncio.CancelledError:
            result.reason = "interrupted"
            raise
        except BaseException as error:
            result.reason = f"Shakeout stopped unexpectedly: {error!r}"
            raise
        finally:
            await to_the_end(self._close())

    async def apply(self) -> None:
        await self._fixer.apply()
        self._save()

    async def _work(self) -> None:
        result, models = self.result, self._setting.request.models
        if models and not (result.mode or self._setting.given):
            result.mode = await self._ask_for_mode()
        ticket = await self._claim.take()
        if ticket.note:
            self._tell(ticket.note)
        for comment in filter(is_update, ticket.comments):
            self._history.add(*history_in(self._setting.redact(comment)))
        await self._known.from_people(ticket)
        await self._known.by_experiment()
        if self._setting.given:
            return await self._fixer.verify_given(self._setting.given)
        is_repaired = await self._fixer.repair()
        if is_repaired and not (models and result.mode == "complex"):
            return None
        if models is None:
            result.status = "unfixed" if result.attempts else "diagnosed"
            result.outcome = "INCONCLUSIVE"
            result.reason, advice = why_no_patch(result)
            result.next_step = f"{advice}; or {ADD_A_MODEL}"
            return None
        result.mode = result.mode or ("simple" if self._known.explained else "complex")
        roles = Roles(models, self._setting.repository, self._cache, self._test, self._refused)
        if result.mode == "simple":
            return await self._fixer.fix(roles, self._history, None)
        debate = self._debate_the_repair if is_repaired else self._debate_and_route
        return await debate(roles, models)

    async def _ask_for_mode(self) -> Mode | None:
        choices = {
            "simple": "self-contained, so go straight to a fix",
            "complex": "a system or integration test, so debate the cause first",
        }
        question = "Which kind of flake is it? Without an answer, the experiments decide."
        answer = await self._setting.choose(self._test, question, choices)
        return None if answer is None else "simple" if answer == "simple" else "complex"

    async def _debate_the_repair(self, roles: Roles, models: Models) -> None:
        """Our own patch stands, unless the model writes one that holds as well."""
        result, repaired = self.result, self.result.model_copy()
        try:
            await self._debate_and_route(roles, models)
        except (Abandon, Unavailable, ModelFailed) as stop:
            self._tell(f"the model gave no fix: {stop}")
        finally:
            if result.fix is repaired.fix:
                for name in ("status", "outcome", "reason", "next_step", "classification"):
                    setattr(result, name, getattr(repaired, name))

    async def _debate_and_route(self, roles: Roles, models: Models) -> None:
        while True:
            record, debate = await self._debate(roles)
            if record.outcome == "ABANDONED":
                raise Abandon(str(record.abandoned_reason), "report it to that code's maintainers")
            proposal = debate.rounds[-1].proposed_fix_record
            self.result.classification = classify([fix.fix_file for fix in proposal.fixes])
            if record.outcome == "PROCEED":
                return await self._fixer.fix(roles, self._history, record)

            reason, advice = str(record.inconclusive_reason), record.recommended_next_step
            is_first = not had_inconclusive_debate(self._history)
            experiment = inconclusive_debate(len(debate.rounds))
            self._log(models.proposer, proposal.root_cause, experiment, reason, advice)
            if is_first:
                await self._known.more_broadly(advice)
                continue
            choices = {
                "try": f"try the Proposer's guess once ({proposal.root_cause})",
                "redirect": "give new evidence, and debate again",
                "abandon": "stop here (the default)",
            }
            question = self._setting.redact(f"The debate was inconclusive: {reason}")
            choice = await self._setting.choose(self._test, question, choices)
            if choice == "try":
                fixes = [Fix.model_validate(fix.model_dump()) for fix in proposal.fixes]
                guess = record.model_copy(update={"fixes": fixes})
                return await self._fixer.fix(roles, self._history, guess, attempts=1)
            question = "Give a CI link, the path of a log, or what you know."
            if choice != "redirect" or not await self._known.ask_for(question):
                raise Abandon(f"the debate was inconclusive again: {reason}", advice)

    async def _debate(self, roles: Roles) -> tuple[DiscussionResultRecord, Debate]:
        history = self._history.model_copy()
        discussion = DiscussionRecord(evidence=self.result.evidence, investigation_history=history)
        self.result.debates.append(debate := Debate(discussion_record=discussion))
        record = await hold_debate(
            debate, roles, self._cache, test=self._test, jira_key=self._jira_key, tell=self._tell
        )
        self._history = history.model_copy()
        self.result.discussion_result_record = record
        return record, debate

    def _log_fix(self, author: Author, draft: FixDraft, outcome: str, then: str | None) -> None:
        models = self._setting.request.models
        model = models.standard if models and author == "model" else None
        self._log(model, draft.hypothesis, draft.change, outcome, then)

    def _log(
        self, model: str | None, hypothesis: str, experiment: str, outcome: str, then: str | None
    ) -> None:
        redact = self._setting.redact
        attempt = Attempt(
            timestamp=datetime.now(UTC).isoformat(timespec="seconds"),
            model=model,
            hypothesis=redact(hypothesis),
            experiment=redact(experiment),
            result=redact(outcome),
            next=then and redact(then),
        )
        self.result.attempts.append(attempt)
        self._attempts.append(self.result.kind, attempt)
        self._remember(attempt)

    def _remember(self, attempt: Attempt) -> None:
        if attempt.failed:
            self._history.add([attempt.approach], [attempt.result])

    def _refused(self, read: RefusedRead) -> None:
        self.result.refused_reads.append(read)
        self._tell(f"the {read.role} was refused {read.request}: {read.reason}")

    def _tell(self, news: str) -> None:
        self._setting.person.tell(self._test, self._setting.redact(news))

    async def _close(self) -> None:
        result, redact = self.result, self._setting.redact
        result.reason = redact(result.reason)
        if self._claim.was_read:
            models = self._setting.request.models
            helped = f" and {models.standard}" if models else ""
            investigator = f"{await self._claim.tracker.whoami()}, with Shakeout{helped}"
            update = update_for(result, investigator, datetime.now(UTC).date(), redact)
            result.problems += await self._claim.release(update)
        self._save()

    def _save(self) -> None:
        document = self.result.to_json(self._setting.redact)
        write_text(Path(self.result.folder, "result.json"), json_text(document))


def _unused(folder: Path) -> Path:
    path, number = folder, 1
    while path.exists():
        number += 1
        path = folder.with_name(f"{folder.name}-{number}")
    return path
