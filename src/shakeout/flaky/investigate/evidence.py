"""Gathering what is known about a failure: from people, from CI, and by experiment."""

import os
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal

from shakeout.base.errors import InputError, suggest
from shakeout.base.files import json_text, write_text
from shakeout.base.wording import clip
from shakeout.flaky.command import ITERATION
from shakeout.flaky.investigate import ci
from shakeout.flaky.investigate.analyzer import analyze
from shakeout.flaky.investigate.attempts import Kind
from shakeout.flaky.investigate.logs import excerpt, has_trouble, read_log
from shakeout.flaky.investigate.neighbours import after_each_test
from shakeout.flaky.investigate.records import Evidence
from shakeout.flaky.investigate.result import Investigation
from shakeout.flaky.investigate.runs import Run, Runner
from shakeout.flaky.investigate.setting import MOST_ITERATIONS, Abandon, Setting
from shakeout.flaky.investigate.tickets.claim import Ticket
from shakeout.flaky.investigate.tickets.update import is_update

_LONGEST_ITEM = 12_000
_LATEST_COMMENTS, _LATEST_RUNS, _MOST_CI_FILES = 10, 2, 8
_BROADER = 5
_ITERATIONS_ASKED = re.compile(r"iterations[ =]+(\d{1,9})|(\d{1,9})\+? (?:iterations|runs|times)")
_KINDS: dict[str, Kind] = {"failure": "broken", "timeout": "timeout"}


def failure_logs(run: Run) -> str:
    """The first failure of each kind, for the first few of the test's cases."""
    logs = [log for _, entry in run.flagged for log in entry.logs][:3]
    paths = [run.report.folder / log.path_of(log.iterations[0]) for log in logs]
    return "\n\n".join("\n".join(read_log(path)[-80:]) for path in paths if path.exists())


def _with_go_flag(command: tuple[str, ...], flag: str) -> tuple[str, ...]:
    at = command.index("-args") if "-args" in command else len(command)
    return (*command[:at], flag, *command[at:])


class Gatherer:
    def __init__(self, setting: Setting, result: Investigation, runner: Runner) -> None:
        self._setting = setting
        self._result = result
        self._runner = runner
        self._test = result.test_name
        self._ci = ci.CiFiles(Path(result.folder, "ci"), setting.github, setting.redact)
        self.repeats: list[Run] = []  # of the unchanged code
        self.explained: Run | None = None  # the run that found the cause
        self.hid_a_polluter: Run | None = None  # the whole suite's, where shuffling found nothing

    def add(self, source: Literal["user", "ci", "diagnose"], content: str) -> None:
        content = self._setting.redact(ci.without_trunk_links(content))
        if len(content) > _LONGEST_ITEM:
            half = _LONGEST_ITEM // 2
            content = f"{content[:half]}\n…\n{content[-half:]}"
        item = Evidence(source=source, content=content.encode(errors="replace").decode())
        if item not in self._result.evidence:
            self._result.evidence.append(item)

    async def from_people(self, ticket: Ticket) -> None:
        request = self._setting.request
        remarks = [each for each in ticket.comments if not is_update(each)][-_LATEST_COMMENTS:]
        written = "\n\n".join([ticket.description, *remarks]).strip()
        if ci.without_trunk_links(written) != written:
            self._tell(f"the ticket has a link that was not followed: {ci.TRUNK_REFUSAL}")
        self.add("user", f"The ticket says:\n{written}")
        for note in request.notes:
            self.add("user", note)
        for path in request.logs:
            self._add_log("user", str(path), read_log(path))
        links = request.ci_links or ci.runs_linked_in(written, self._setting.github)[-_LATEST_RUNS:]
        if links:
            await self._from_ci(list(links))
        elif request.interactive and request.models:
            await self.ask_for("Give the link of a CI run in which it failed, if there is one.")

    async def ask_for(self, question: str) -> bool:
        """Takes a link, a log's path or plain words. Tells whether anything was given."""
        while answer := await self._setting.person.ask(self._test, question):
            try:
                if re.fullmatch(r"https?://\S+", answer):
                    await self._from_ci([ci.check_link(answer, self._setting.github)])
                elif os.path.isfile(answer):
                    self._add_log("user", answer, read_log(Path(answer)))
                else:
                    self.add("user", answer)
            except InputError as error:
                self._tell(str(error))
            else:
                return True
        return False

    async def by_experiment(self) -> None:
        runner, result = self._runner, self._result
        iterations = self._setting.request.diagnose.iterations
        run = await runner.explain("measuring", runner.command, iterations)
        self._check_that_it_ran(run)
        slow = replace(run, slowness_counts=True)
        # Slowness is the thing to cure only where nothing else is wrong.
        if slow.flagged and not (run.flagged or run.report.causes):
            run, result.kind, result.measurements[-1] = slow, "slow", slow.measurement
        elif run.flagged:
            result.kind = _KINDS.get(run.flagged[0][0], "flake")
        self._take_repeat(run)
        self._take_cause(run)
        if runner.suite != runner.command and not self.explained:
            wider = await runner.explain("searching the suite", runner.suite)
            if wider.lacks_the_test:
                self._tell(
                    "`pytest` by itself does not run this test, so only its file was searched"
                )
            elif wider.trouble:
                self._tell(f"the whole suite could not be searched: {clip(wider.trouble)}")
            self._take_cause(wider)
            if not result.reproduced and (pair := await after_each_test(runner, wider)):
                self._take_cause(pair)
                self.hid_a_polluter = wider
        if cause := result.cause:
            culprit = f" Culprit: {cause.culprit}." if cause.culprit else ""
            self._tell(f"cause: {cause.cause}: {cause.detail}")
            self.add(
                "diagnose",
                f"Experiments on {cause.test} found the cause `{cause.cause}`: {cause.detail}"
                f"\n{culprit} It fails under {cause.conditions.model_dump(exclude_defaults=True)}.",
            )
        elif runner.kind == "pytest":
            self.add("diagnose", "No experiment on order, seeds, clock or timing made it fail.")

    async def more_broadly(self, advice: str | None) -> None:
        """Takes numbers and known flags from the advice. No word of a model's is ever run."""
        advice, runner, options = advice or "", self._runner, self._setting.request.diagnose
        asked = _ITERATIONS_ASKED.search(advice)
        wanted = int(asked[1] or asked[2]) if asked else 0
        if wanted <= options.iterations:
            wanted = options.iterations * _BROADER
        iterations = max(options.iterations, min(wanted, MOST_ITERATIONS))
        command = traced = runner.command
        if runner.kind == "go":
            if re.search(r"\brace\b", advice) and "-race" not in command:
                command = traced = _with_go_flag(command, "-race")
            # Go can trace only one package at a time.
            if re.search(r"-trace\b", advice) and not any("..." in word for word in command):
                # Spelt plainly, a path in the project would be moved into the scratch copy.
                folder = f"/.{Path(self._result.folder).absolute()}"
                traced = _with_go_flag(command, f"-trace={folder}/trace-{ITERATION}.out")
        shuffle = runner.kind != "junit" or options.shuffle
        run = await runner.run("measuring more broadly", traced, iterations, shuffle=shuffle)
        if run.entries:
            self._take_repeat(replace(run, command=command))
        else:
            self.add("diagnose", f"A broader run could not be made: {run.trouble}")

    def _check_that_it_ran(self, run: Run) -> None:
        if any(entry.judged_runs for entry in run.entries):
            return
        if run.entries:
            raise Abandon("the test was skipped in every iteration")
        if run.trouble and not run.lacks_the_test:
            self._result.classification = "INFRA"
            raise Abandon(
                f"the test could not be run: {clip(run.trouble, 400)}",
                f"see {run.report.folder}, and give a command that runs it after `--`",
            )
        is_pytest = self._runner.kind == "pytest"
        names = [
            run.report.origin.argument_for(each.name) if is_pytest else str(each.test)
            for each in run.report.tests
        ]
        nearest = suggest(self._test, names)
        nearest = nearest if nearest.startswith("did you") else suggest(self._test, names[:10])
        raise InputError(f"`{run.measurement.command}` ran no test named `{self._test}`; {nearest}")

    def _take_repeat(self, run: Run) -> None:
        self.repeats.append(run)
        self._result.reproduced |= bool(run.flagged)
        summary = run.measurement.summary
        if run.report.run.shuffle:
            summary += ", shuffled"
        if run.purpose.endswith("serially"):
            summary += f"; side by side it {self._result.measurements[-2].summary}"
        self._tell(summary)
        kinds = ", ".join(dict.fromkeys(category for category, _ in run.flagged))
        self.add("diagnose", f"The test {summary}." + (f" Listed as: {kinds}." if kinds else ""))
        if logs := failure_logs(run):
            self.add("diagnose", logs)

    def _take_cause(self, run: Run) -> None:
        causes = run.causes
        known = [each for each in causes if each.cause != "unknown"]
        self._result.cause = next(iter(known), self._result.cause or next(iter(causes), None))
        self._result.reproduced |= bool(causes)
        self.explained = run if known else None

    async def _from_ci(self, links: list[str]) -> None:
        files, analysis, models = self._ci, self._ci.analysis, self._setting.request.models
        self._result.ci_analysis = analysis
        errors_before = len(analysis.artifact_errors)
        for link in links:
            await files.fetch(link)
        if models and (files.files or files.artifacts):
            self._tell("the Analyzer is reading the CI run")
            analysis.failure_diagnosis = await analyze(files, self._test, models.standard)
        text = self._setting.redact(json_text(analysis.model_dump()))
        write_text(Path(self._result.folder, "ci", "analysis.json"), text)
        for each in analysis.failure_diagnosis:
            self.add("ci", f"Possible reason: {each.possible_reason}\nEvidence: {each.evidence}")
        logs = ((name, read_log(path)) for name, path in files.files.items())
        for name, lines in islice((log for log in logs if has_trouble(log[1])), _MOST_CI_FILES):
            self._add_log("ci", name, lines)
        if errors := analysis.artifact_errors[errors_before:]:
            await self._pause("; ".join(f"{each.artifact_name}: {each.error}" for each in errors))

    async def _pause(self, errors: str) -> None:
        self._tell(f"some CI evidence is missing: {errors}")
        if not self._setting.request.ignore_artifact_errors:
            choices = {"continue": "go on without it", "abandon": "stop here (the default)"}
            if await self._setting.choose(self._test, "What now?", choices) != "continue":
                raise Abandon(
                    f"some CI evidence is missing: {errors}",
                    "mend that, or pass --ignore-artifact-errors",
                )
        self.add("ci", f"This could not be fetched: {errors}")

    def _add_log(self, source: Literal["user", "ci"], name: str, lines: list[str]) -> None:
        self.add(source, f"From the log {name}:\n{excerpt(lines, self._test)}")

    def _tell(self, news: str) -> None:
        self._setting.person.tell(self._test, self._setting.redact(news))
