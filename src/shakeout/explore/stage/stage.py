"""Sets up one job's ports, folder and launchers, and runs trials on them one after another."""

import asyncio
import json
import os
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from shakeout.base.wording import clip
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.log.events import Checked, Ended, InputRead, Stop
from shakeout.explore.log.log import Calendar, Log, Remarks
from shakeout.explore.log.recorder import Recorder
from shakeout.explore.log.schedule import Schedule
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import is_variable
from shakeout.explore.scenario.values import parse_address
from shakeout.explore.services.source import ServiceDown
from shakeout.explore.services.stand_ins import StandIns
from shakeout.explore.stage.checks import UserOracle, history_json
from shakeout.explore.stage.database_copies import DatabaseCopies
from shakeout.explore.stage.drafts import Drafts
from shakeout.explore.stage.environment import Environment
from shakeout.explore.stage.file_watch import FileWatch, files_that_matter
from shakeout.explore.stage.folder import Folder
from shakeout.explore.stage.front import MODEL, Front
from shakeout.explore.stage.inside_calls import InsideCalls
from shakeout.explore.stage.listening import ServerWatch
from shakeout.explore.stage.model_api import ModelApi
from shakeout.explore.stage.row_watch import RowWatch
from shakeout.explore.stage.server import (
    Connection,
    Handler,
    HttpRequest,
    json_response,
)
from shakeout.explore.stage.service_calls import ServiceCalls
from shakeout.explore.stage.services import Started, Upstream
from shakeout.explore.stage.timing import TrialClock
from shakeout.explore.stage.trial import Scrubbing, Trial
from shakeout.explore.stage.user.client import Client
from shakeout.explore.stage.user.driver import Driver, Outcome
from shakeout.explore.stage.user.typist import Typist
from shakeout.explore.standin.model import StandIn
from shakeout.explore.standin.script import Script
from shakeout.launch.environment import Reach
from shakeout.launch.launcher import Launcher
from shakeout.launch.output import FLOOD_BYTES
from shakeout.launch.runs import ImportPlan, RunOptions
from shakeout.launch.workspace import Layout, Workspace


@dataclass(frozen=True)
class Conditions:
    options: RunOptions
    real_time: bool
    baseline: Baseline | None  # None in a clean run
    model: Handler | None = None  # answers in place of the stand-in


class Stage:
    def __init__(
        self, scenario: Scenario, environment: Environment, layout: Layout, home: Path
    ) -> None:
        self._scenario = scenario
        self._settings = scenario.settings
        self._environment = environment
        self._script = Script(
            scenario.settings.script,
            [name for name, tool in scenario.settings.tools.items() if tool.skip],
            plain_arguments=scenario.plain_arguments,
        )
        self._workspace = Workspace(layout, home)
        self._cwd = self._workspace.copy_of(scenario.folder)
        self._stand_ins = StandIns(scenario)
        self._front = Front(scenario.settings, self._serve, self._stand_ins.has_route)
        self._launchers: list[Launcher] = []
        self._backends: dict[str, Upstream] = {}
        self._databases = DatabaseCopies(scenario, environment, self._workspace)
        declared = (os.path.relpath(e.key, self._cwd) for e in self._databases.by_name.values())
        self._file_matters = files_that_matter(self._settings, declared)
        self._running: tuple[Handler, ServiceCalls] | None = None
        self.imports: ImportPlan | None = None  # the agent's, once a run has reported them

    async def open(self) -> None:
        settings, front, workspace = self._settings, self._front, self._workspace
        await front.open(workspace.home, self._redis_line, self._mail_line)
        self._particulars = {str(workspace.mirror): "", str(workspace.home): "<stage>"}
        self._particulars |= {
            f"127.0.0.1:{port}": f"<{name.strip('<>')}>" for port, name in front.names.items()
        }
        self._particulars |= self._databases.particulars
        services = {
            name: front.urls[name] + urlsplit(service.url or "").path
            for name, service in settings.services.items()
            if is_variable(name, service)
        }
        databases = {name: each.address for name, each in self._databases.by_name.items()}
        self._env = self._environment.variables(
            front.urls[MODEL], services, databases, front.proxy, self._cwd
        )
        self._env |= front.authority.trust_variables(self._env, self._cwd)
        self._agent = self._launcher(settings.command, serves=settings.request is not None)
        check = settings.success and settings.success.command
        self._success_check = self._launcher(check) if check else None
        self._oracles = [
            UserOracle(
                each,
                self._cwd,
                self._databases.by_name,
                self._launcher(each.command) if each.command else None,
            )
            for each in settings.oracles
        ]
        for name, service in settings.services.items():
            title = f"the service {name}"
            if service.start:
                self._backends[name] = Started(
                    title, self._launcher(service.start, serves=True), settings.limits.start_seconds
                )
            elif service.url:
                self._backends[name] = Upstream(title, service.url)

    @property
    def modules(self) -> frozenset[str] | None:
        return frozenset(step[0] for step in self.imports["steps"]) if self.imports else None

    @property
    def can_skip_time(self) -> bool:
        """Whether the agent's latest run told us of its waits."""
        return self._agent.is_hooked

    async def close(self) -> None:
        self._front.server.close()
        await self._stand_ins.close()
        await asyncio.gather(*(launcher.close() for launcher in self._launchers))
        self._databases.drop()

    async def warm_agent(self, plan: ImportPlan, learnt_on: "Stage") -> str | None:
        return await self._agent.warm_up_partly(self._adapted(plan, learnt_on))

    @property
    def left_out(self) -> dict[str, str]:
        """The libraries that the agent imports anew in each trial, and why."""
        return self._agent.left_out

    async def share_set_up(self) -> bool:
        self.reset_folder()
        port = (self._settings.port or 0) if self._settings.request else None
        return await self._agent.share_set_up(self._scenario.stdin, port)

    async def forget_set_up(self) -> None:
        await self._agent.forget_set_up()

    async def warm_services(self, learnt_on: "Stage") -> None:
        for name, backend in self._backends.items():
            teacher = learnt_on._backends[name]
            if isinstance(backend, Started) and isinstance(teacher, Started) and teacher.imports:
                await backend.launcher.warm_up_partly(self._adapted(teacher.imports, learnt_on))

    async def cool_down(self) -> None:
        for launcher in self._launchers:
            await launcher.cool_down()

    def reset_folder(self) -> None:
        self._workspace.restore()

    async def run(self, schedule: Schedule, conditions: Conditions) -> Log:
        self.reset_folder()
        try:
            await self._databases.reset()
            await self._agent.warm_mcp_servers()
            await self._stand_ins.begin(conditions.baseline.log if conditions.baseline else None)
            for backend in self._backends.values():
                await backend.begin(conditions.options)
            others_ran = any(isinstance(each, Started) for each in self._backends.values())
            self._agent.begin_trial(others_ran=others_ran)
            return await self._play(self._new_trial(schedule, conditions), conditions)
        except ServiceDown as error:
            reason = self._environment.redact(self._without_particulars(str(error)))
            return Log(schedule, (Ended(stop=Stop("unknown", reason)),))
        finally:
            self._running = None
            for backend in self._backends.values():
                await backend.end()

    def _new_trial(self, schedule: Schedule, conditions: Conditions) -> Trial:
        baseline = conditions.baseline
        clock = TrialClock(
            self._front.server,
            self._settings.limits,
            real_time=conditions.real_time,
            usual_silence=baseline.log.remarks.longest_silence if baseline else 0.0,
        )
        calendar = Calendar(time.time(), conditions.options.shift, time.localtime().tm_gmtoff)
        recorder = Recorder(schedule, clock.now, calendar)
        own_file = cache(self._own_file)
        scrubbing = Scrubbing(self._without_particulars, self._environment.redact, own_file)
        trial = Trial(recorder, self._scenario.terms, baseline, clock, scrubbing, self._agent)
        clock.on_stop = trial.stop
        return trial

    async def _play(self, trial: Trial, conditions: Conditions) -> Log:
        baseline, recorder, clock = trial.baseline, trial.recorder, trial.clock
        # Made-up arguments may not suit every tool, and one refusal should not hide the others.
        exploring = baseline is None and not self._script.is_given
        reaction = "ignore" if exploring else recorder.schedule.reaction
        model = ModelApi(trial, StandIn(self._script, reaction, recorder, baseline))
        rows = RowWatch(self._databases, recorder, trial.comparable)
        drafts = Drafts(trial)
        tables = self._settings.ignore.tables
        folder = Folder(self._workspace, self._scenario.folder, self._file_matters, tables)
        trial.files = files = FileWatch(trial, folder)
        inside = InsideCalls(trial, self._settings, drafts, files, rows.note_commit)
        self._running = (
            conditions.model or model.serve,
            ServiceCalls(trial, self._settings, drafts, self._backends, self._stand_ins),
        )
        # A relay knows only the usual providers, and must not send them another host's requests.
        self._front.begin(models_at_hosts=conditions.model is None)
        is_unasked = conditions.options.learn and not self._settings.request
        server = ServerWatch(trial) if is_unasked else None
        outcome = await self._run_agent(trial, inside, conditions.options, server)
        process = outcome.process
        self._running, self.imports = None, process.imports or self.imports
        for call in list(recorder.tool_calls.values()):
            if call.result is not None:
                recorder.complete(
                    call, result=replace(call.result, text=trial.neutral(call.result.text))
                )
        files.look()
        await rows.finish()
        ended = recorder.add(self._ending(trial, outcome))
        await self._check_success(trial, ended)
        await self._consult_oracles(trial)
        refused = process.refused + self._front.refused(process.diverted)
        remarks = Remarks(
            hooked=process.hooked,
            read_stdin=process.read_stdin,
            output_bytes=process.output_bytes,
            leftovers=process.leftovers,
            refused=tuple(map(trial.neutral, dict.fromkeys(refused))),
            wrote_outside=tuple(process.wrote_outside),
            stale_variables=tuple(process.stale_variables),
            unserved=tuple(model.unserved),
            model_hosts=tuple(map(trial.neutral, self._front.visits.model_hosts)),
            skipped=clock.skipped,
            longest_silence=clock.longest_silence,
            waited_for_real=clock.waited_for_real,
            listening=server.found if server else None,
            found_tools=tuple(inside.found_tools),
        )
        return replace(recorder.so_far(), remarks=remarks)

    async def _run_agent(
        self, trial: Trial, inside: InsideCalls, options: RunOptions, server: ServerWatch | None
    ) -> Outcome:
        settings = self._settings
        options = replace(
            options,
            timekeeper=trial.clock,
            stdin=self._scenario.stdin,
            on_action=inside.on_message,
            watch_tools=True,
        )
        resume = settings.resume and [self._in_copy(word) for word in settings.resume]
        driver: Driver = (Client if settings.request else Typist)(trial, self._scenario, resume)
        trial.user = driver
        watchdogs = [asyncio.create_task(trial.clock.watch())]
        if server:
            watchdogs.append(asyncio.create_task(server.watch(impatient=self._scenario.is_draft)))
        try:
            outcome = await driver.run(options, between=inside.new_process)
        finally:
            for watchdog in watchdogs:
                watchdog.cancel()
        trial.clock.note_activity()
        await self._front.server.drain()
        return outcome

    def _ending(self, trial: Trial, outcome: Outcome) -> Ended:
        process, stop = outcome.process, trial.clock.overran or trial.stopped
        if process.flooded:
            stop = Stop("unknown", f"the agent wrote over {FLOOD_BYTES >> 20} MiB of output")
        ended = Ended(
            cause=trial.latest,
            code=process.code,
            stdout=trial.neutral(process.stdout),
            stderr=trial.neutral(process.stderr),
            printed_last=trial.neutral(process.printed_last)
            if trial.recorder.so_far().of(InputRead)
            else "",
            stop=stop,
            http_status=outcome.http_status,
            stream_errors=outcome.stream_errors,
        )
        # A chat loop has no other way to end. It counts only where the clean run ends so too.
        clean = trial.baseline.log if trial.baseline else trial.recorder.so_far()
        has_answered = any(each.turn.purpose != "call" for each in clean.model_calls[-1:])
        ends_so = (clean.ended if trial.baseline else ended).ran_out_of_input
        if self._scenario.stdin and has_answered and ends_so and ended.ran_out_of_input:
            return replace(ended, code=0)
        return ended

    async def _check_success(self, trial: Trial, ended: Ended) -> None:
        is_as_clean = trial.baseline is None or ended.code == trial.baseline.log.ended.code
        if self._success_check is None or ended.stop or not is_as_clean:
            return
        try:
            async with asyncio.timeout(self._settings.limits.trial_seconds):
                code = (await self._success_check.run(RunOptions(stdin=ended.stdout))).code
        except TimeoutError:
            stop = Stop("unknown", "the `success` command did not finish")
            trial.recorder.complete(ended, stop=stop)
        else:
            harm = f"it exited with code {code}" if code else None
            trial.recorder.add(Checked(cause=ended.id, oracle=None, harm=harm))

    async def _consult_oracles(self, trial: Trial) -> None:
        log = trial.recorder.so_far()
        history = history_json(log, trial.terms, trial.baseline) if self._oracles else {}
        # Their checks are about the scenario's own conversation.
        for oracle in () if log.further_messages else self._oracles:
            check = Checked(cause=log.ended.id, oracle=oracle.name)
            try:
                async with asyncio.timeout(self._settings.limits.trial_seconds):
                    harm = await oracle.find_harm(history)
                check = replace(check, harm=harm and trial.neutral(harm))
            except Exception as error:
                cause = trial.neutral(clip(f"{type(error).__name__}: {error}", 300))
                check = replace(check, undecided=f"the oracle `{oracle.name}` crashed: {cause}")
            trial.recorder.add(check)

    async def _serve(self, name: str, http: HttpRequest, connection: Connection) -> None:
        if self._running is None:
            return connection.send(json_response(503, {"error": "no trial is running"}))
        serve_model, services = self._running
        if name == MODEL:
            return await serve_model(http, connection)
        return await services.serve(name, http, connection)

    def _redis_line(self) -> asyncio.Protocol:
        from shakeout.explore.stage.redis_line import RedisLine  # slow to import

        if self._running is None:
            return Connection(self._front.server)
        return RedisLine(self._front.server, self._running[1], self._stand_ins.redis())

    def _mail_line(self, tls: ssl.SSLContext | None) -> asyncio.Protocol:
        from shakeout.explore.stage.mail_line import MailLine

        if self._running is None:
            return Connection(self._front.server)
        return MailLine(self._front.server, self._running[1], tls).protocol

    def _launcher(self, command: Sequence[str], *, serves: bool = False) -> Launcher:
        front, databases = self._front, self._databases.by_name
        allowed = [parse_address(each) for each in self._settings.allow]
        allowed += self._databases.servers
        names = {each.key: name for name, each in databases.items()}
        launcher = Launcher(
            str(len(self._launchers)),
            [self._in_copy(word) for word in command],
            workspace=self._workspace,
            cwd=self._cwd,
            env=self._env | ({"PORT": "{port}"} if serves else {}),
            reach=Reach(list(front.names), allowed, front.diversion, front.authority.path, names),
        )
        self._launchers.append(launcher)
        return launcher

    def _in_copy(self, word: str) -> str:
        """An absolute path to one of the user's files means the working folder's copy of it."""
        if not os.path.isabs(word) or not os.path.exists(word):
            return word
        original = Path(word).parent.resolve() / Path(word).name
        copy = self._workspace.copy_of(original)
        copied = any(original.is_relative_to(each) for each in self._workspace.layout.originals)
        return str(copy) if copied and copy.exists() and copy.resolve() == copy else word

    def _without_particulars(self, text: str) -> str:
        for particular, general in self._particulars.items():
            text = text.replace(particular, general)
        return text

    def _own_file(self, file: str) -> str:
        if not os.path.isabs(file):
            return file
        is_copy = file.startswith(f"{self._workspace.mirror}{os.sep}")
        return os.path.relpath(file, self._cwd if is_copy else self._scenario.folder)

    def _adapted(self, plan: ImportPlan, learnt_on: "Stage") -> ImportPlan:
        """The plan with this stage's folder and ports in place of the other's."""
        text = json.dumps(plan)
        for theirs, ours in zip(learnt_on._particulars, self._particulars, strict=True):
            text = text.replace(theirs, ours)
        adapted: ImportPlan = json.loads(text)
        return adapted
